"""Compute the weights of torch's cubic interpolation, on numbers or on any library's arrays."""

from typing import Any

_SLOPE = -0.75


def cubic_weights(fraction: Any) -> list[Any]:
    """The weights of the four neighbours of a position that is `fraction` past the second."""
    return [outer(fraction + 1), inner(fraction), inner(1 - fraction), outer(2 - fraction)]


def inner(distance: Any, slope: float = _SLOPE) -> Any:
    """The filter up to a distance of 1, where it is 0."""
    return ((slope + 2) * distance - (slope + 3)) * distance * distance + 1


def outer(distance: Any, slope: float = _SLOPE) -> Any:
    """The filter from a distance of 1 to 2. It is 0 at both."""
    return (((distance - 5) * distance + 8) * distance - 4) * slope
