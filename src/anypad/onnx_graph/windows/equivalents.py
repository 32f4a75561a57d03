"""List the plainer forms of a window operator that give the same result, cheapest first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from anypad.core.sizes import Size, is_known
from anypad.core.spec import PadSpec, spec_of_pairs
from anypad.onnx_graph.analysis.windows import Slide
from anypad.onnx_graph.windows.reader import WindowSite
from anypad.sizes.symbols import bounds

_Widths: TypeAlias = Sequence[tuple[Size, Size]]
"""The widths before and after each spatial axis."""
_NO_PAD = PadSpec(())


@dataclass(frozen=True)
class Form:
    """An operator with explicit `pads` or none, between a pad and a crop."""

    site: WindowSite
    """The operator as it is written, on the data that it then meets."""
    front: PadSpec = _NO_PAD
    behind: PadSpec = _NO_PAD
    uncounted: PadSpec = _NO_PAD
    """The part of `front` that an average must leave out of its divisor."""
    maps_indices: bool = False
    """Whether a MaxPool's indices must be mapped back from the padded data."""


def equivalent_forms(site: WindowSite) -> Iterator[Form]:
    if site.idle_indices:
        site = replace(site, indices=False, column_major=False)
    site = replace(
        site,
        states_dilations=site.dilated,
        states_column_major=site.column_major,
        long_output_shape=False,
    )
    return _transposed_forms(site) if site.transposed else _sliding_forms(site)


def _sliding_forms(site: WindowSite) -> Iterator[Form]:
    widths = [slide.widths(length) for _, slide, length in site.axes]
    no_widths = [(0, 0)] * len(widths)
    uncounted = _uncounted_widths(site, widths)
    if site.counts_padding and uncounted != no_widths:
        # What counts goes in front as zeros, and the rest stays as `pads` that do not count.
        counted = [
            (before, after - extra)
            for (before, after), (_, extra) in zip(widths, uncounted, strict=True)
        ]
        yield _form(replace(site, counts_padding=False), uncounted, spec_of_pairs(counted, first=2))
    elif all(is_known(*sides) for sides in widths):
        yield _form(site, widths)

    row_major = replace(site, column_major=False, states_column_major=False)
    bare = _form(row_major, no_widths, spec_of_pairs(widths, first=2))
    if site.op == "AveragePool":
        bare = replace(bare, uncounted=spec_of_pairs(uncounted, first=2))
    yield replace(bare, maps_indices=site.indices)


def _uncounted_widths(site: WindowSite, widths: _Widths) -> _Widths:
    """The padding that an average leaves out. What `ceil_mode` adds past `pads` never counts."""
    if not site.counts_padding:
        return widths
    return [
        (0, max(after - slide.after, 0) if slide.rounds_up else 0)
        for slide, (_, after) in zip(site.slides, widths, strict=True)
    ]


def _transposed_forms(site: WindowSite) -> Iterator[Form]:
    crops = [(slide, *slide.crop(length)) for _, slide, length in site.axes]
    if all(is_known(before, after) and -after < slide.stride for slide, before, after in crops):
        slides = tuple(
            _explicit(slide, before, max(after, 0), output_padding=max(-after, 0))
            for slide, before, after in crops
        )
        yield Form(replace(site, slides=slides))

    # Zeros after the data make the result longer, and what they add holds the bias alone.
    zeros, cuts = [], []
    for _, slide, length in site.axes:
        before, after = slide.crop(length)
        count = _zeros_needed(site, slide, length)
        zeros.append((0, count))
        cuts.append((-before, -after - count * slide.stride))
    bare = _form(site, [(0, 0)] * len(crops), spec_of_pairs(zeros, first=2))
    yield replace(bare, behind=spec_of_pairs(cuts, first=2))


def _zeros_needed(site: WindowSite, slide: Slide, length: Size) -> int:
    """How many zeros after the data make a transposed convolution long enough at every size.

    A constant keeps the pad in front simple, and the crop behind takes what is to spare.
    """
    _, after = slide.crop(length)
    if is_known(after):
        missing = max(-after, 0)
    elif site.sizes.proves(0, after):
        missing = 0
    else:  # Only a fixed `output_shape` makes it vary, and the shortest data misses most.
        shortest = max(int(bounds(length)[0]), 1)
        missing = max(slide.output_padding, slide.output_length - slide.spread(shortest))
    return int(-(-missing // slide.stride))


def _form(site: WindowSite, pads: _Widths, front: PadSpec = _NO_PAD) -> Form:
    slides = tuple(_explicit(slide, *sides) for slide, sides in zip(site.slides, pads, strict=True))
    shape = front.output_shape(site.shape, site.sizes)
    return Form(replace(site, slides=slides, shape=shape), front)


def _explicit(old: Slide, before: int, after: int, output_padding: int = 0) -> Slide:
    return Slide(old.kernel, old.stride, old.dilation, before, after, output_padding=output_padding)
