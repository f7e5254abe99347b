"""Everything that acts. Training, evaluation, loading, recording and export all go through one `Policy`."""

from slm_lab.policy.actor import Actor, RawActor, make_actor
from slm_lab.policy.base import Decision, Policy

__all__ = ["Actor", "Decision", "Policy", "RawActor", "make_actor"]
