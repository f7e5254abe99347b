"""The program `slm-lab`. Unlike `slm_lab.cli.main`, which other programs may call, it has its process to itself."""

import os
import sys
from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    may_fork = sys.platform == "linux" and _was_started_plainly() and list(arguments[:1]) in (["run"], ["resume"])
    if may_fork and "PYTHONHASHSEED" not in os.environ:
        # A fork hashes strings as its parent does, and only a new interpreter can take the seed that workers need.
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"PYTHONHASHSEED": "0"})
    from slm_lab import cli

    cli.main(arguments, may_fork)


def _was_started_plainly() -> bool:
    """Returns whether Python was given the lab alone: no debugger, profiler or option, which a fork would inherit."""
    return sys.orig_argv[1:] in (sys.argv, ["-m", "slm_lab", *sys.argv[1:]])


if __name__ == "__main__":
    main()
