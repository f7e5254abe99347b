"""Memories: they say how much to collect, and turn rollouts into batches to train on."""

from slm_lab.memory.base import Memory, MemoryKeys, Needs
from slm_lab.memory.hindsight import HindsightReplay
from slm_lab.memory.on_policy import OnPolicyBatchReplay, OnPolicyCrossEntropy, OnPolicyReplay, OnPolicySegmentReplay
from slm_lab.memory.prioritized import PrioritizedReplay
from slm_lab.memory.replay import Replay

_ON_POLICY = (OnPolicyReplay, OnPolicyBatchReplay, OnPolicySegmentReplay, OnPolicyCrossEntropy)
_OFF_POLICY = (Replay, PrioritizedReplay, HindsightReplay)
MEMORIES: dict[str, type[Memory]] = {memory.__name__: memory for memory in _ON_POLICY + _OFF_POLICY}

__all__ = ["MEMORIES", "Memory", "MemoryKeys", "Needs"]
