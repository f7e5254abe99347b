"""The program of a `Child`. It imports only the standard library until its parent has sent `sys.path`."""

import contextlib
import fcntl
import gc
import os
import signal
import sys
import threading
from multiprocessing.connection import Connection


def _end_with_parent(lifeline: int) -> None:
    if sys.platform == "linux":  # the system itself sends the signal, since this thread may never get the GIL again
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    os.read(lifeline, 1)  # nothing is ever written, so this returns when the parent is gone
    os.killpg(0, signal.SIGKILL)


def main(socket: int, lifeline: int, heartbeat: int, stacks: int) -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # Ray's processes block SIGINT
    threading.Thread(target=_end_with_parent, args=(lifeline,), daemon=True).start()
    connection = Connection(socket)
    # A process that an environment starts must not hold the socket, or it would hide this process's death.
    os.set_inheritable(socket, False)
    os.register_at_fork(after_in_child=connection.close)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]  # a child is killed, which flushes nothing
    with contextlib.suppress(EOFError, ConnectionError):  # the parent has hung up
        sys.path[:] = connection.recv()
        gc.disable()  # until the function has been loaded, or it would walk torch's modules many times
        from slm_lab.process.child import run_in_child

        run_in_child(connection, heartbeat, stacks)
    os._exit(0)  # unloading torch takes longer than anything that is left to do


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
