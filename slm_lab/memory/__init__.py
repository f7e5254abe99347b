"""Memories: they say how much to collect, and turn rollouts into batches to train on."""

from slm_lab.memory.base import Memory, MemoryKeys, Needs
from slm_lab.memory.on_policy import OnPolicyBatchReplay, OnPolicyReplay

MEMORIES: dict[str, type[Memory]] = {
    "OnPolicyReplay": OnPolicyReplay,
    "OnPolicyBatchReplay": OnPolicyBatchReplay,
}

__all__ = ["MEMORIES", "Memory", "MemoryKeys", "Needs"]
