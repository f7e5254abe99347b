PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test test-ray test-slow lint

demo: $(READY)
	$(BIN)/slm-lab run demo.json

test: $(READY)
	$(BIN)/pytest -n auto $(ARGS)

test-ray: $(READY)
	test/loopback-only $(BIN)/pytest -m ray $(ARGS)

test-slow: $(READY)
	$(BIN)/pytest -n auto -m slow $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
