"""Memories: they say how much to collect, and turn rollouts into batches to train on."""

from slm_lab.memory.base import Memory, MemoryKeys, Needs
from slm_lab.memory.hindsight import HindsightReplay
from slm_lab.memory.on_policy import OnPolicyBatchReplay, OnPolicyCrossEntropy, OnPolicyReplay, OnPolicySegmentReplay
from slm_lab.memory.prioritized import PrioritizedReplay
from slm_lab.memory.replay import Replay

MEMORIES: dict[str, type[Memory]] = {
    "OnPolicyReplay": OnPolicyReplay,
    "OnPolicyBatchReplay": OnPolicyBatchReplay,
    "OnPolicySegmentReplay": OnPolicySegmentReplay,
    "OnPolicyCrossEntropy": OnPolicyCrossEntropy,
    "Replay": Replay,
    "PrioritizedReplay": PrioritizedReplay,
    "HindsightReplay": HindsightReplay,
}

__all__ = ["MEMORIES", "Memory", "MemoryKeys", "Needs"]
