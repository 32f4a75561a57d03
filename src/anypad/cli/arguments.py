"""Read the ranges and the lists of names that users type."""

import re
from collections.abc import Sequence
from typing import TypeAlias

from anypad.core.errors import PadError, brief

Sizes: TypeAlias = tuple[int, int | None] | tuple[int, int | None, int]
_NUMBER = r"\d+(?:_\d+)*"
_RANGE = re.compile(
    rf"(?P<low>{_NUMBER})?\s*(?:(?P<to>:|\.\.|(?<=[\d\s])-)\s*(?P<high>{_NUMBER})?"
    rf"\s*(?::\s*(?P<multiple>{_NUMBER}))?)?"
)


def parse_dims(texts: Sequence[str]) -> dict[str, Sizes] | None:
    dims: dict[str, Sizes] = {}
    for text in texts:
        name, _, sizes = (part.strip() for part in text.rpartition("="))
        found = _RANGE.fullmatch(sizes) if len(sizes) < 60 else None
        if not name or not found or not (found["low"] or found["high"] or found["multiple"]):
            raise PadError(
                f"cannot read --dim {brief(text)}; write NAME=SIZE, NAME=LOW:HIGH or NAME=LOW: "
                "with plain whole numbers, NAME=LOW:HIGH:MULTIPLE for multiples, "
                "and one --dim for each axis"
            )
        stated = _sizes(found)
        if dims.setdefault(name, stated) != stated:
            raise PadError(f"--dim gives {brief(name)} two ranges; keep one")
    return dims or None


def _sizes(found: re.Match[str]) -> Sizes:
    low = int(found["low"] or 1)
    if not found["to"]:
        return low, low
    high = int(found["high"]) if found["high"] else None
    return (low, high, int(found["multiple"])) if found["multiple"] else (low, high)


def parse_targets(texts: Sequence[str]) -> list[str]:
    names = parse_names(texts)
    if texts and not names:
        raise PadError("--target is empty; name one, such as onnxruntime")
    return names


def parse_target(texts: Sequence[str]) -> str:
    names = parse_targets(texts)
    if len(names) != 1:
        raise PadError(f"got the targets {brief(names)}; give one, and run again for each other")
    return names[0]


def parse_names(texts: Sequence[str]) -> list[str]:
    """Read the names from a flag that may be repeated, or hold a list with commas."""
    names = (name.strip().lower().replace("_", "-") for text in texts for name in text.split(","))
    return list(dict.fromkeys(filter(None, names)))


def parse_buckets(texts: Sequence[str]) -> list[tuple[int, ...]]:
    """Read the sizes from a flag that may be repeated, or hold a list with commas: `64,96x128`."""
    sizes = [size.strip() for text in texts for size in text.split(",")]
    buckets = [re.split(r"\s*[xX\u00d7]\s*", size) for size in sizes]
    for size, lengths in zip(sizes, buckets, strict=True):
        if len(size) > 60 or not all(re.fullmatch(_NUMBER, length) for length in lengths):
            raise PadError(
                f"cannot read --bucket {brief(size)}; write a size such as 64, or 96x128 with a "
                "number for each dynamic axis"
            )
    return [tuple(map(int, lengths)) for lengths in buckets]
