"""One seed from another and a name. Reports use this too, so it does not import torch."""

import zlib

import numpy as np


def derive(seed: int, *names: str | int) -> int:
    """Returns a seed of 53 bits, which every JSON reader keeps exactly."""
    path = [zlib.crc32(name.encode()) if isinstance(name, str) else name for name in names]
    return int(np.random.SeedSequence(seed, spawn_key=path).generate_state(1, np.uint64)[0] >> 11)
