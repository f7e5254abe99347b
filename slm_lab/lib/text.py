"""Text in an observation, such as a mission, as numbers. No vocabulary has to be known beforehand."""

import re
import zlib
from functools import lru_cache
from itertools import pairwise

import numpy as np

SLOTS = 128


@lru_cache(maxsize=4096)
def bag_of_words(text: str) -> np.ndarray:
    """Returns a bag in which each word, and each pair of neighbours, sets two slots. One each would often collide."""
    words = re.findall(r"\w+", str.lower(text))
    bag = np.zeros(SLOTS, np.uint8)
    for term in (*words, *map(" ".join, pairwise(words))):
        code = zlib.crc32(term.encode(errors="replace"))
        bag[[code % SLOTS, code // SLOTS % SLOTS]] = 1
    bag.flags.writeable = False
    return bag
