"""Playing an environment before a run, in a process of its own, so that the run starts as it would have without."""

from slm_lab.env.checks.examiner import REMEMBERS
from slm_lab.env.checks.running import examine, probe

__all__ = ["REMEMBERS", "examine", "probe"]
