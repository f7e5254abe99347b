"""From a spec to what runs: finding the environment, making the parts, and planning the work and the device."""

from slm_lab.build.device import Machine
from slm_lab.build.plan import Plan, check_resources, default_workers, make_plan

__all__ = ["Machine", "Plan", "check_resources", "default_workers", "make_plan"]
