PYTHON ?= python3
BIN := .venv/bin
PACKAGE := .venv/.package
READY := .venv/.ready
OLDEST := .venv-oldest
INSTALL := $(BIN)/pip install --constraint constraints.txt --editable
EXTRAS := atari box2d envpool minari minatar minigrid mlflow mujoco onnx openspiel parquet pettingzoo popgym \
	ray robotics slurm tensorboard video wandb test-browser test-onnx test-sb3

.PHONY: demo extras test test-fast test-ray test-slurm test-slow test-oldest lint

demo: $(PACKAGE)
	$(BIN)/slm-lab run demo.json

# Fails where one cannot be installed, so that CI skips nothing for want of it.
extras: $(PACKAGE)
	$(INSTALL) '.[dev]'
	touch $(READY)

test: $(READY)
	$(BIN)/pytest -n auto $(ARGS)

test-fast: $(READY)
	$(BIN)/pytest -n auto -m 'not integration and not slow and not ray and not slurm' $(ARGS)

test-ray: $(READY)
	test/loopback-only $(BIN)/pytest -m ray $(ARGS)

test-slurm: $(READY)
	test/loopback-only test/with-slurm $(BIN)/pytest -m slurm $(ARGS)

test-slow: $(READY)
	$(BIN)/pytest -n auto -m slow $(ARGS)

# The tests, with each library at the lower bound that pyproject.toml gives it.
test-oldest: ARGS ?= -n auto
test-oldest:
	$(PYTHON) -m venv $(OLDEST)
	grep -o '"[a-z][a-z0-9.-]*>=[0-9.]*' pyproject.toml | sed 's/"//; s/>=/==/' > $(OLDEST)/constraints.txt
	$(OLDEST)/bin/pip install --constraint $(OLDEST)/constraints.txt --editable '.[test,atari,minatar,ray]'
	$(OLDEST)/bin/pytest $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(PACKAGE): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

# Not every extra has a wheel for every machine.
$(READY): $(PACKAGE)
	$(INSTALL) '.[dev]' || { $(INSTALL) '.[test]' && for extra in $(EXTRAS); do \
		$(INSTALL) ".[$$extra]" || echo "The $$extra extra could not be installed, so its tests will be skipped."; done; }
	touch $@
