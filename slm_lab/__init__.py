"""A lab for reinforcement-learning experiments.

result = slm_lab.run("demo.json")
policy = slm_lab.load_policy(result.path)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from slm_lab.lib.errors import InputError, RunError

if TYPE_CHECKING:
    from slm_lab.experiment.control import resume, run
    from slm_lab.report.result import Result, load
    from slm_lab.trained.comparing import compare
    from slm_lab.trained.evaluation import evaluate
    from slm_lab.trained.policy import load_policy

__all__ = ["InputError", "Result", "RunError", "compare", "evaluate", "load", "load_policy", "resume", "run"]

# Imported on first use, so that `slm-lab --help` does not wait for torch.
_HOMES = {
    "resume": "experiment.control",
    "run": "experiment.control",
    "load_policy": "trained.policy",
    "evaluate": "trained.evaluation",
    "compare": "trained.comparing",
    "load": "report.result",
    "Result": "report.result",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'slm_lab' has no attribute '{name}'")
    return getattr(import_module(f"slm_lab.{_HOMES[name]}"), name)
