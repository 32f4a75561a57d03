"""Tell the user what a capture could not prove: once for each line, with a range that works."""

import warnings
from dataclasses import replace

import sympy

from anypad.capture.assumptions import Doubt, Guards
from anypad.capture.dims import range_in_words
from anypad.core.errors import PadWarning
from anypad.sizes.working_range import working_range


def announce(guards: Guards, stacklevel: int) -> None:
    for doubt in announcements(guards):
        words = ": ".join(filter(None, (doubt.source, doubt.words)))
        warnings.warn(words, PadWarning, stacklevel + 1)


def announcements(guards: Guards, with_range: bool = True) -> list[Doubt]:
    """The first of the sizes' doubts at each line stands for the others there."""
    by_cause: dict[object, list[Doubt]] = {}
    for doubt in guards.doubts():
        is_about_sizes = doubt.source and doubt.breaks_at is not None
        cause = doubt.source if is_about_sizes else (doubt.source, doubt.words)
        by_cause.setdefault(cause, []).append(doubt)
    advice = _advice(guards) if with_range else ""
    found = []
    for first, *others in by_cause.values():
        words = first.words
        if others:
            words += f", and {len(others)} more at this line"
        if first.breaks_at is not None:
            words += advice
        found.append(replace(first, words=words))
    return found


def _advice(guards: Guards) -> str:
    """One range that settles every doubt about sizes."""
    doubts, sizes = guards.doubts(), guards.sizes
    conditions = [doubt.condition for doubt in doubts if doubt.condition.free_symbols]
    if not any(doubt.breaks_at for doubt in doubts):
        return ""
    declared = [given for given in sizes.domain.given if given not in conditions]
    box = working_range(sizes.domain.spans, declared, sympy.And(*conditions))
    parts = []
    for symbol, (span, step) in box.items():
        name = sizes.axis_of[symbol].name
        if span.low == span.high:
            parts.append(f"{name} of {span.low}")
        else:
            parts.append(range_in_words(name, span, step))
    return f"; it would be right for {' and '.join(parts)}" if parts else ""
