"""What a spec implies, and whether it can run: its sizes, its pairings, its device and its back end."""

from slm_lab.build.device import Machine
from slm_lab.build.making import Plan, check_resources, default_workers, make_plan

__all__ = ["Machine", "Plan", "check_resources", "default_workers", "make_plan"]
