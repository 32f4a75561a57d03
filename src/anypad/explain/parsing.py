"""Parse numbers as people type them: with or without brackets, commas or spaces."""

import json
import re
import unicodedata
from typing import Any

from anypad.core.errors import PadError, brief

_LONGEST = 800
_TOKEN = re.compile(r"[\[\](){}:,;]|[^\s\[\](){}:,;]+")
# A leading zero is refused, because "1,000" would else be two numbers.
_INTEGER = re.compile(r"[+-]?(0|[1-9][0-9]*)")
_PUNCTUATION = {"(": "[", ")": "]", ";": ",", **{mark: mark for mark in "[]{}:,"}}
_PASTED = str.maketrans("\N{MINUS SIGN}\N{EN DASH}", "--", "\N{ZERO WIDTH NO-BREAK SPACE}'\"")


def widths(text: str, row: int, rank: int, repeats: bool) -> Any:
    """Flat if `row` is 0, and else a table with `row` numbers an axis.

    Where one width or one pair `repeats` over the axes, it is left as it is.
    """
    given = _parse(text, "widths", "integers, such as (1, 2) or 1 2", whole=True)
    if not isinstance(given, list):
        return given
    if not all(isinstance(entry, int) for entry in given):
        if not row:
            raise PadError(f"this convention takes a flat list of widths, not {brief(text)}")
        return given
    if repeats and len(given) <= 2:
        return given[0] if len(given) == 1 else given
    if row and len(given) != row * rank:
        raise PadError(
            f"got {len(given)} widths for {rank} axes; give {row} for each axis, first axis first"
        )
    return [given[i : i + row] for i in range(0, len(given), row)] if row else given


def shape(text: str) -> Any:
    bare = text.strip().removeprefix("torch.Size")
    spaced = re.sub(r"(?<=\d)\s*[xX*\N{MULTIPLICATION SIGN}]\s*(?=[1-9])", " ", bare)
    return _parse(spaced, "shape", "lengths, such as 8,3 or 8x3", whole=True)


def fill(text: str) -> Any:
    given = _parse(text, "value", "a number, such as 0.5, or a colour, such as 9,0,0", whole=False)
    return given[0] if isinstance(given, list) and len(given) == 1 else given


def _parse(text: str, role: str, wanted: str, whole: bool) -> Any:
    """A list, or a dict by axis. The text is rewritten as JSON, and is never run."""
    if len(text) > _LONGEST:
        raise PadError(f"the {role} text has {len(text)} characters; the most is {_LONGEST}")
    problem = f"cannot read the {role} {brief(text)}"
    tokens = _TOKEN.findall(unicodedata.normalize("NFKC", text).translate(_PASTED))
    parts = ["["]
    for token, following in zip(tokens, [*tokens[1:], ")"], strict=False):
        part = _PUNCTUATION.get(token) or _number(token, whole)
        if part is None:
            raise PadError(f"{problem} at {brief(token)}; give {wanted}")
        if part == "," and following in ")]}":
            continue
        if part not in "]}:," and parts[-1] not in "[{:,":
            parts.append(",")
        parts.append(f'"{part}"' if following == ":" else part)
    try:
        given = json.loads("".join([*parts, "]"]), object_pairs_hook=_by_axis)
    except ValueError:
        raise PadError(f"{problem}: check its brackets and commas; give {wanted}") from None
    while isinstance(given, list) and len(given) == 1 and isinstance(given[0], list | dict):
        given = given[0]
    if given == []:
        raise PadError(f"{problem}: it holds no number; give {wanted}")
    return given


def _number(token: str, whole: bool) -> str | None:
    if _INTEGER.fullmatch(token):
        return str(int(token))
    if whole or token.lstrip("+-").isdecimal():
        return None
    try:
        return json.dumps(float(token))
    except ValueError:
        return None


def _by_axis(entries: list[tuple[str, Any]]) -> dict[int, Any]:
    found = {int(axis): entry for axis, entry in entries}
    if len(found) < len(entries):
        raise ValueError("an axis is repeated")
    return found
