"""Compute the weights of torch's cubic interpolation, on numbers or on any library's arrays."""

from typing import Any

_SLOPE = -0.75


def cubic_weights(fraction: Any) -> list[Any]:
    """The weights of the four neighbours of a position that is `fraction` past the second."""

    def inner(distance: Any) -> Any:
        return ((_SLOPE + 2) * distance - (_SLOPE + 3)) * distance * distance + 1

    def outer(distance: Any) -> Any:
        return (((distance - 5) * distance + 8) * distance - 4) * _SLOPE

    return [outer(fraction + 1), inner(fraction), inner(1 - fraction), outer(2 - fraction)]
