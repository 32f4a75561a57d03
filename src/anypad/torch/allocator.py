"""Keep glibc from returning a network's temporary tensors to the system after every layer.

glibc hands free memory back once there is twice as much as the largest block that it has seen
freed, and each page then faults when it is next used. A padded convolution frees several blocks of
about that size in a row. The faults can cost ten times as much as the pad itself.
"""

from functools import cache

import numpy as np

LARGE_BLOCK = 128 * 1024
"""The size in bytes from which glibc at first maps and unmaps each block."""

# glibc's thresholds follow freed blocks of up to 32 MiB.
_LARGEST_FOLLOWED_BLOCK = 31 * 1024 * 1024


@cache
def keep_freed_memory() -> None:
    """Free one large block that was never touched, after which glibc keeps up to twice as much.

    Any program that has freed a tensor of this size is in the same state. Unlike `mallopt`, this
    leaves alone the thresholds that a user has set, and does nothing to another allocator.
    """
    np.empty(_LARGEST_FOLLOWED_BLOCK, np.uint8)
