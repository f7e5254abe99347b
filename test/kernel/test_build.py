"""The cache of compiled libraries, and life without a compiler."""

import errno
import multiprocessing
import shlex
import sys
from unittest.mock import Mock

import pytest
import torch

from slm_lab.kernel import BuildError, Compiler, find_compiler
from slm_lab.kernel.build import build

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME moves the cache only on Linux")


@pytest.fixture
def builds(tmp_path, monkeypatch):
    """An empty cache, and a count of the libraries compiled since."""
    log = tmp_path / "calls"
    script = tmp_path / "counting-compiler"
    script.write_text(f'#!/bin/sh\necho "$@" >> {shlex.quote(str(log))}\nexec {shlex.join(find_compiler())} "$@"\n')
    script.chmod(0o755)
    monkeypatch.setenv("CXX", shlex.quote(str(script)))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return lambda: log.read_text().count("-shared")


def answer(number=42):
    return build([f"(void**) {{ return {number}; }}"]).loop0(None)


def answers_of_processes(count):
    """A process never loads a library twice, and a damaged one can kill it."""
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(count)

    def work():
        barrier.wait()
        sys.exit(answer())

    workers = [context.Process(target=work, daemon=True) for _ in range(count)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(60)
    return [worker.exitcode for worker in workers]


def test_each_source_is_built_once(builds):
    assert [answer(1), answer(2), answer(1)] == [1, 2, 1]
    assert builds() == 2


@pytest.mark.parametrize("has_flock", [True, False])
def test_two_processes_that_want_one_library_build_it_once(has_flock, builds, monkeypatch):
    if not has_flock:
        monkeypatch.setattr("fcntl.flock", Mock(side_effect=OSError(errno.ENOLCK, "No locks available")))
    assert answers_of_processes(2) == [42, 42]
    assert builds() == 1


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[: len(data) // 3], lambda data: data[:1000] + bytes(len(data) - 1000)],
    ids=["emptied", "truncated", "zeroed"],
)
def test_a_damaged_library_is_rebuilt_once(builds, tmp_path, damage):
    assert answers_of_processes(1) == [42]
    [library] = tmp_path.rglob("*.so")
    library.write_bytes(damage(library.read_bytes()))
    assert answers_of_processes(1) + answers_of_processes(1) == [42, 42]
    assert builds() == 2


def test_a_cache_that_cannot_be_written_costs_only_a_rebuild(builds, tmp_path):
    (tmp_path / "cache").write_text("a file where the folder should be, which stops even root")
    assert [answer(), answer()] == [42, 42]
    assert builds() == 2


def test_a_failed_build_gives_the_reason_and_caches_nothing(builds, tmp_path):
    with pytest.raises(BuildError, match="no_such_name"):
        answer("no_such_name")
    assert not list(tmp_path.rglob("*.so"))


@pytest.mark.parametrize("command", ["/nonexistent", "false", "./not-a-program"])
def test_without_a_working_compiler_strict_fails_and_lenient_says_so(command, tmp_path, monkeypatch, caplog):
    (tmp_path / "not-a-program").touch(0o755)
    monkeypatch.setenv("CXX", command)
    with pytest.raises(BuildError, match=command):
        Compiler(enabled=True, strict=True)(torch.neg)(torch.ones(2))
    kernel = Compiler(enabled=True)(torch.neg)
    assert [kernel(torch.ones(2)).tolist() for _ in range(2)] == [[-1, -1]] * 2
    assert len(caplog.records) == 1
    assert "runs uncompiled" in caplog.text
