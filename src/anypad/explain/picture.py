"""Draw a small picture of where each element of the result comes from."""

from typing import NamedTuple

from anypad.compat._request import Request
from anypad.core.formula import Filled, source
from anypad.core.spec import AxisPad

_COLOURS = ("red", "green", "yellow", "blue", "magenta", "cyan")
_EDGE, _GAP = "|", "..."


class Span(NamedTuple):
    text: str
    style: str = ""


Line = list[Span]


class _Place(NamedTuple):
    origin: int | Filled
    in_border: bool


def draw(request: Request, computed: str | None = None) -> list[Line]:
    """The shapes, then the last two padded axes as a grid and any others as strips."""
    shape, spec = request.shape, request.spec
    lines = [[Span("Output shape "), Span(str(spec.output_shape(shape)), "bold")]]
    lines[0].append(Span(f", from {shape}"))
    for pad in spec.active:
        between = f", {pad.interior} between" if pad.interior else ""
        widths = f"{pad.before} before, {pad.after} after{between}"
        modes = " and ".join(dict.fromkeys(pad.modes))
        lines.append([Span(f"  axis {pad.axis}: {widths}, {computed or modes}")])
    pads = {pad.axis: pad for pad in spec.active}
    # An unpadded axis completes the grid, if there is one to spare.
    for axis in reversed(range(len(shape))):
        if len(pads) < 2:
            pads.setdefault(axis, AxisPad(axis, 0, 0))
    ordered = [pads[axis] for axis in sorted(pads)]
    mark = "*" if computed else "."
    for group in [*([pad] for pad in ordered[:-2]), ordered[-2:]]:
        axes = " and ".join(f"axis {pad.axis}" for pad in group)
        key = f" ({mark} is {'computed' if computed else 'the fill'})"
        filled = any(pad.has_fill and not pad.idle for pad in group)
        lines += [[], [Span(f"Each element's source on {axes}{key if filled else ''}:")]]
        lines += _grid([_places(pad, shape[pad.axis]) for pad in group], mark)
    return [*lines, []]


def _places(pad: AxisPad, length: int) -> list[_Place | str]:
    """The elements of one axis that are shown, with marks for edges and for what is left out."""
    size = pad.output_length(length)
    start = min(max(pad.before, 0), size)
    stop = max(size - max(pad.after, 0), start)
    places: list[_Place | str] = []
    for part, most, head, tail, in_border in (
        (range(start), 4, 1, 2, True),
        (range(start, stop), 8, 2, 2, False),
        (range(stop, size), 4, 2, 1, True),
    ):
        if part and places:
            places.append(_EDGE)
        shown = part if len(part) <= most else [*part[:head], None, *part[-tail:]]
        for i in shown:
            places.append(_GAP if i is None else _Place(source(pad, length, i), in_border))
    return places


def _grid(axes: list[list[_Place | str]], mark: str) -> list[Line]:
    if not all(axes):
        return [[Span("  (nothing is left)")]]
    rows = [[place] for place in axes[0]] if len(axes) == 2 else [[]]
    cells = [[_cell([*row, column], mark) for column in axes[-1]] for row in rows]
    widths = [max(len(cell.text) for cell in column) for column in zip(*cells, strict=True)]
    lines = []
    for row, line in zip(rows, cells, strict=True):
        space = "-" if row == [_EDGE] else " "
        spans = [Span(" ")]
        for cell, width in zip(line, widths, strict=True):
            lead = space if len(spans) > 1 else " "
            spans += [Span(lead + space * (width - len(cell.text)), "dim"), cell]
        lines.append(spans)
    return lines


def _cell(places: list[_Place | str], mark: str) -> Span:
    """A copy has the colour of its source, and the data itself is bold."""
    if places[0] == _EDGE and len(places) == 2:
        return Span("+" if places[1] == _EDGE else "-", "dim")
    elements = [place for place in places if isinstance(place, _Place)]
    if len(elements) < len(places):
        return Span(_EDGE if places[-1] == _EDGE else _GAP, "dim")
    indices = [place.origin for place in elements if isinstance(place.origin, int)]
    if len(indices) < len(elements):
        return Span(mark, "dim")
    colour = _COLOURS[(indices[-1] + 3 * sum(indices[:-1])) % len(_COLOURS)]
    in_border = any(place.in_border for place in elements)
    return Span(",".join(map(str, indices)), colour if in_border else f"bold {colour}")
