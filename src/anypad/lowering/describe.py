"""Describe a pad in plain words, for reports."""

from anypad.core.sizes import Size
from anypad.core.spec import PadSpec
from anypad.lowering.target import Site

_LONGEST_WIDTH = 80


def describe(site: Site) -> str:
    """The pad in words, such as `reflect: axis 2 by (6, mod(-n, 4))`. Like pads read alike."""
    pads = site.spec.active
    if not pads:
        return "no padding"
    modes = " and ".join(dict.fromkeys(mode for pad in pads for mode in pad.modes))
    if any(pad.has_fill for pad in pads) and site.fills:
        fills = ("(run-time fill)" if fill is None else str(fill) for fill in site.fills)
        modes += " " + ", ".join(fills)
    return f"{modes}: {widths_in_words(site.spec)}"


def widths_in_words(spec: PadSpec) -> str:
    return ", ".join(
        f"axis {pad.axis} by ({_width(pad.before)}, {_width(pad.after)})" for pad in spec.active
    )


def _width(width: Size) -> str:
    text = str(width)
    return text if len(text) <= _LONGEST_WIDTH else "a long expression"
