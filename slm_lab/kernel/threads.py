"""The threads that share a session's large loops. cpp/pool.hpp runs them."""

import ctypes
import weakref
from functools import cached_property

from slm_lab.kernel.build import BuildError, build_pool
from slm_lab.lib.notices import notify


class ThreadPool:
    """`count` threads, of which the caller is one. Nothing is built or started until a large loop needs it."""

    def __init__(self, count: int = 1) -> None:
        self.count = count
        self._library: ctypes.CDLL | None = None

    @cached_property
    def address(self) -> int | None:
        """The pointer that a loop takes. With None, the caller runs all of the loop."""
        if self.count == 1:
            return None
        try:
            library = build_pool()
        except BuildError as error:
            notify(f"Kernels run on one thread: {error}")
            return None
        library.make_pool.restype = ctypes.c_void_p
        address: int = library.make_pool(ctypes.c_long(self.count))
        finalizer = weakref.finalize(self, library.free_pool, ctypes.c_void_p(address))
        finalizer.atexit = False  # a daemon thread may still be in a kernel then
        self._library = library
        return address

    def stop(self) -> None:
        """Ends the threads. They start again if a kernel is called."""
        if self._library:
            self._library.stop_pool(ctypes.c_void_p(self.address))
