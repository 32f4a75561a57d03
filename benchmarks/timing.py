"""Fair timing on a machine that is never quite quiet."""

import time
import timeit
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

Call: TypeAlias = Callable[[], Any]
Times: TypeAlias = dict[str, float]

# In seconds. The rest before a turn lets the last contender's threads stop spinning.
_TURN, _REST = 0.005, 0.02


def race(calls: Mapping[str, Call], rounds: int = 7) -> Times:
    """The microseconds of each call, in the best of several interleaved turns."""
    best = {name: timeit.timeit(call, call, number=1) for name, call in calls.items()}
    for _ in range(rounds):
        for name, call in calls.items():
            number = int(_TURN / best[name]) + 1
            time.sleep(_REST)
            best[name] = min(best[name], timeit.timeit(call, call, number=number) / number)
    return {name: seconds * 1e6 for name, seconds in best.items()}
