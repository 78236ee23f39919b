"""Large working arrays whose memory is used again.

A column's are too large for the allocator to keep, and fresh pages cost more than the sums in them.
"""

import weakref
from collections import deque
from functools import lru_cache

import numpy as np
from numpy.typing import DTypeLike, NDArray

_WORTH_KEEPING = range(1 << 20, 1 << 25)  # bytes


@lru_cache(4)
def _spares(size: int) -> deque[NDArray[np.uint8]]:
    return deque(maxlen=2)


def empty(count: int, dtype: DTypeLike) -> NDArray:
    """Like `np.empty`. Its memory is spare again once it and all its views are gone."""
    if (size := count * np.dtype(dtype).itemsize) not in _WORTH_KEEPING:
        return np.empty(count, dtype)
    spares = _spares(size)
    try:
        buffer = spares.pop()
    except IndexError:
        buffer = np.empty(size, np.uint8)
    # Through a memoryview, so that views keep this array alive, and not just the buffer.
    array = np.frombuffer(buffer.data, dtype)
    weakref.finalize(array, spares.append, buffer)
    return array
