"""Data for the hand-written kernels, which all compute `to = to * 5 + source`."""

import numpy as np

ARRAYS = 20
WORDS = 2**22  # 16 MiB
THREADS = 256
BLOCKS = WORDS // THREADS


def first_words():
    scrambled = np.arange(WORDS, dtype=np.uint32) * np.uint32(2654435761)
    return ((scrambled + np.uint32(index)).view(np.int32) for index in range(ARRAYS))


def pairs():
    """Indexes of `to` and `source`, with other partners in every round."""
    return [(to, (to + distance) % ARRAYS) for distance in (1, 7, 12) for to in range(ARRAYS)]
