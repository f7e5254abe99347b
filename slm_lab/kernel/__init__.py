"""Run a plain PyTorch function either as it is or as compiled loops.

trace.py records the function's tensor operations, lower.py turns each into C++ loops, passes.py fuses those,
build.py compiles and caches them, program.py lays out memory and runs them, and kernel.py is what callers hold.
threads.py shares out the large loops.
On a GPU, graphs.py replays the function as a CUDA graph instead.
"""

from slm_lab.kernel.build import BuildError, find_compiler
from slm_lab.kernel.graphs import GraphCompiler
from slm_lab.kernel.kernel import Compiler, Kernel, each
from slm_lab.kernel.trace import TraceError

__all__ = ["BuildError", "Compiler", "GraphCompiler", "Kernel", "TraceError", "each", "find_compiler"]
