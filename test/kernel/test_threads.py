"""Loops that threads share: their results, which of them are shared, and the pool under ThreadSanitizer."""

import ctypes
import multiprocessing
import os
import re
import subprocess
from functools import cache
from pathlib import Path

import psutil
import pytest
import torch
from helpers import wait_until
from torch.nn import functional
from torch.testing import assert_close

from slm_lab.kernel import BuildError, Compiler, find_compiler
from slm_lab.kernel.build import headers
from slm_lab.kernel.loops import Loop

POOL_CHECKS = Path(__file__).with_name("pool_checks.cpp").read_text()
# Every chunk gets a thread, so that ThreadSanitizer sees any two that touch the same memory.
THREAD_FOR_EACH_CHUNK = """
#include <pthread.h>
struct Call { ChunkedLoop loop; void** pointers; long index; pthread_t thread; };
static void* call(void* place) { Call& c = *(Call*) place; c.loop(c.pointers, c.index, 3, c.index); return nullptr; }
Threads threads = {[](Threads*, ChunkedLoop loop, void** pointers, long, long) {
    Call calls[3] = {{loop, pointers, 0}, {loop, pointers, 1}, {loop, pointers, 2}};
    for (Call& c : calls) pthread_create(&c.thread, nullptr, call, &c);
    for (Call& c : calls) pthread_join(c.thread, nullptr);
}};
"""
CHUNKED_LOOP = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_long, ctypes.c_long, ctypes.c_long)
RUN_LOOP = ctypes.CFUNCTYPE(None, ctypes.c_void_p, CHUNKED_LOOP, ctypes.c_void_p, ctypes.c_long, ctypes.c_long)
# No size is a multiple of a tile, a vector or a chunk.
SHAPES = {
    "tall": (205, 67),
    "weight": (83, 67),
    "bias": (83,),
    "wide": (67, 731),
    "square": (173, 181),
    "long": (1301, 181),
    "ensemble": (23, 19, 31),
    "members": (23, 31, 21),
    "images": (19, 7, 17, 19),
    "filters": (10, 7, 3, 3),
    "flat": (40_013,),
    "pairs": (20_011, 3),
}


@cache
def operands():
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator) for shape in SHAPES.values()]


def every_kind(tall, weight, bias, wide, square, long, ensemble, members, images, filters, flat, pairs):
    images = images.detach().requires_grad_()
    filters = filters.detach().requires_grad_()
    features = functional.conv2d(images, filters, bias[:10], padding=1)
    gradients = torch.autograd.grad((features * features).sum((2, 3)).mean(), (images, filters))
    return (
        functional.linear(tall, weight, bias),
        tall[:7] @ wide,
        long[:19] @ square.T,
        long @ square[:3].T,
        ensemble @ members,
        features.detach(),
        *gradients,
        flat.tanh() * flat + flat.sigmoid() * flat.exp(),
        flat * 1e-30 * 1e-10 * 1e30,  # which is 0 where subnormal numbers are flushed
        long * square[0] + long[:, :1] * square[1],
        pairs * bias[:3] + pairs[:, :1] * pairs,
        (long * long).sum(1),
    )


def run(function, *arguments, threads):
    """Returns a kernel's results, and its loops."""
    kernel = Compiler(enabled=True, strict=True, threads=threads)(function)
    results = kernel(*arguments)
    [program] = kernel.programs.values()
    return results, [item for item in program._code if isinstance(item, Loop)]


def same_bits(first, second):
    return [torch.equal(a.view(torch.int32), b.view(torch.int32)) for a, b in zip(first, second, strict=True)]


@pytest.fixture(scope="module")
def on_one_thread():
    return run(every_kind, *operands(), threads=1)


def test_every_kind_of_large_loop_is_shared_and_right(on_one_thread):
    results, loops = on_one_thread
    shared = "\n".join(loop.split.body for loop in loops if loop.split)
    kinds = ["chunk.of(205, 6)", "chunk.of(731, STRIP)", "transpose<", "DotProducts<", "m < span.last", "::output"]
    kinds += ["::image_gradient", "::weight_gradient", "(40013, 256)", "(20011, 256)", "(1301, 1)", "total +="]
    assert [kind for kind in kinds if kind not in shared] == []
    assert_close(results, every_kind(*operands()), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("threads", [2, 16])
def test_the_count_of_threads_changes_no_bit(on_one_thread, threads):
    results, _ = run(every_kind, *operands(), threads=threads)
    assert all(same_bits(results, on_one_thread[0]))


def test_no_count_or_order_of_chunks_changes_a_bit(on_one_thread):
    """A real pool's chunks follow the load of the machine, so a stand-in deals these."""

    def last_first(_threads, loop, pointers, _most_chunks, _per_thread):
        for index in reversed(range(count)):
            loop(pointers, index, count, 0)

    threads = RUN_LOOP(last_first)
    compiler = Compiler(enabled=True, strict=True)
    compiler.pool.address = ctypes.addressof(threads)
    kernel = compiler(every_kind)
    for count in range(1, 65):
        assert all(same_bits(kernel(*operands()), on_one_thread[0])), count


@pytest.mark.integration
def test_cutting_loops_changes_no_bit_of_what_earlier_runs_computed(on_one_thread, monkeypatch):
    if "clang" in subprocess.check_output([*find_compiler(), "--version"], text=True):
        pytest.skip("which of two products clang fuses with their sum can follow the bounds of the loop")
    monkeypatch.setattr("slm_lab.kernel.passes._LEAST_SHARED", float("inf"))
    results, loops = run(every_kind, *operands(), threads=1)
    assert not any(loop.split for loop in loops)
    assert all(same_bits(results, on_one_thread[0]))


def thread_ids():
    return {thread.id for thread in psutil.Process().threads()}


def test_only_a_large_kernel_starts_threads_and_they_end_with_the_pool():
    compiler = Compiler(enabled=True, strict=True, threads=3)
    square = compiler(lambda matrix: matrix @ matrix)
    before = thread_ids()
    square(torch.ones(100, 100))
    assert thread_ids() <= before
    assert square(torch.ones(200, 200)).eq(200).all()
    workers = thread_ids() - before
    assert len(workers) == 2
    compiler.pool.stop()
    wait_until(lambda: not workers & thread_ids())
    assert square(torch.ones(200, 200)).eq(200).all()


def test_a_forked_process_starts_threads_of_its_own():
    compiler = Compiler(enabled=True, strict=True, threads=3)
    square = compiler(lambda matrix: matrix @ matrix)
    ones = torch.ones(200, 200)
    square(ones)

    def in_the_child():
        assert square(ones).eq(200).all()
        assert len(thread_ids()) == 3
        compiler.pool.stop()

    child = multiprocessing.get_context("fork").Process(target=in_the_child, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    assert square(ones).eq(200).all()


@pytest.mark.parametrize(
    "change",
    [lambda table: table[1:, :-1].add_(table[:-1, :-1]), lambda table: table.view(-1).unfold(0, 2000, 1000).add_(1)],
    ids=["reads what it wrote", "writes twice"],
)
def test_a_loop_whose_order_matters_is_not_shared(change):
    table = torch.ones(1000, 1000)
    _, loops = run(lambda: change(table)[0, 0], threads=2)
    assert not any(loop.split for loop in loops)


def test_without_the_pools_library_kernels_stay_compiled(monkeypatch, caplog):
    def refuse():
        raise BuildError("pthread.h: no such file")

    monkeypatch.setattr("slm_lab.kernel.threads.build_pool", refuse)
    result, _ = run(lambda matrix: matrix @ matrix, torch.ones(200, 200), threads=2)
    assert result.eq(200).all()
    assert "Kernels run on one thread: pthread.h" in caplog.text


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    """Returns a function that builds a program with ThreadSanitizer."""

    def build(source):
        program = tmp_path_factory.mktemp("sanitized") / "program"
        flags = ["-std=c++17", "-O1", "-fsanitize=thread", "-pthread", "-o", program, "-x", "c++", "-"]
        subprocess.run([*find_compiler(), *flags], input=source, text=True, check=True)
        return program

    try:
        subprocess.run([build("int main() {}")], check=True)
    except subprocess.CalledProcessError:
        pytest.skip("ThreadSanitizer does not work with this compiler and system")
    return build


def assert_passes(*command):
    options = {"TSAN_OPTIONS": "halt_on_error=1 atexit_sleep_ms=0"}
    process = subprocess.run(command, env=os.environ | options, capture_output=True, text=True, timeout=120)
    assert process.returncode == 0, process.stderr


@pytest.fixture(scope="module")
def pool_checks(sanitized):
    return sanitized(headers("math", "chunks", "run", "pool") + POOL_CHECKS)


@pytest.mark.integration
@pytest.mark.parametrize("name", re.findall(r"(?m)^    CHECK\((\w+)\)", POOL_CHECKS))
def test_the_pool(pool_checks, name):
    assert_passes(pool_checks, name)


@pytest.mark.integration
def test_no_two_chunks_of_a_loop_race(sanitized):
    _, loops = run(every_kind, *operands(), threads=3)
    shared = [loop for loop in loops if loop.split]
    buffers = {buffer: i for i, buffer in enumerate({ref.buffer: None for loop in shared for ref in loop.refs})}
    source = headers("math", "chunks", "products") + THREAD_FOR_EACH_CHUNK
    source += "".join(f"alignas(64) char buffer{i}[{buffer.nbytes}];\n" for buffer, i in buffers.items())
    calls = ""
    for i, loop in enumerate(shared):
        pointers = [f"buffer{buffers[ref.buffer]} + {ref.offset * ref.dtype.itemsize}" for ref in loop.refs]
        source += f"int loop{i}{loop.source()}\nvoid* pointers{i}[] = {{{', '.join(pointers)}, &threads}};\n"
        calls += f"loop{i}(pointers{i}); "
    assert_passes(sanitized(f"{source}int main() {{ {calls}}}"))
