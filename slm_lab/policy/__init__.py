"""Everything that acts. Training, evaluation, loading, recording and export all go through one `Policy`."""

from slm_lab.policy.base import Decision, Policy

__all__ = ["Decision", "Policy"]
