"""The plainer forms of a window operator that mean the same, cheapest first."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from anypad.core.sizes import Size, is_known
from anypad.core.spec import AxisPad, PadSpec
from anypad.onnx_graph.analysis.windows import Slide
from anypad.onnx_graph.windows.reader import WindowSite

_Sides: TypeAlias = Sequence[tuple[Size, Size]]
_NONE = PadSpec(())


@dataclass(frozen=True)
class Form:
    site: WindowSite
    """The operator as it is written, on the data that it then meets."""
    front: PadSpec = _NONE
    behind: PadSpec = _NONE
    uncounted: PadSpec = _NONE
    """The part of `front` that an average must leave out of its divisor."""
    maps_indices: bool = False


def forms(site: WindowSite) -> Iterator[Form]:
    site = replace(site, states_dilations=site.dilated, long_output_shape=False)
    if site.idle_indices:
        site = replace(site, indices=False, column_major=False)
    return _transposed(site) if site.transposed else _sliding(site)


def _sliding(site: WindowSite) -> Iterator[Form]:
    widths = [slide.widths(length) for _, slide, length in site.axes]
    bare, uncounted = [(0, 0)] * len(widths), widths
    if site.counts_padding:
        # What `ceil_mode` adds beyond `pads` never counts.
        pairs = zip(site.slides, widths, strict=True)
        uncounted = [(0, max(w[1] - s.after, 0) if s.rounds_up else 0) for s, w in pairs]
    if site.counts_padding and uncounted != bare:
        counted = [(w[0], w[1] - u[1]) for w, u in zip(widths, uncounted, strict=True)]
        yield _form(replace(site, counts_padding=False), uncounted, _spec(counted))
    elif all(is_known(*sides) for sides in widths):
        yield _form(site, widths)
    form = _form(replace(site, column_major=False), bare, _spec(widths))
    averages = site.op == "AveragePool"
    yield replace(form, uncounted=_spec(uncounted * averages), maps_indices=site.indices)


def _transposed(site: WindowSite) -> Iterator[Form]:
    crops = [slide.crop(length) for _, slide, length in site.axes]
    pairs = list(zip(site.slides, crops, strict=True))
    if all(is_known(*crop) and -crop[1] < slide.stride for slide, crop in pairs):
        slides = (_slide(s, b, max(a, 0), output_padding=max(-a, 0)) for s, (b, a) in pairs)
        yield Form(replace(site, slides=tuple(slides)))
    # Zeros after the data make the result longer, and leave the bias in what they add.
    more = [-(site.sizes.minimum(after, 0) // slide.stride) for slide, (_, after) in pairs]
    cut = [(-b, -a - n * slide.stride) for (slide, (b, a)), n in zip(pairs, more, strict=True)]
    form = _form(site, [(0, 0)] * len(pairs), _spec((0, n) for n in more))
    yield replace(form, behind=_spec(cut))


def _form(site: WindowSite, pads: _Sides, front: PadSpec = _NONE) -> Form:
    slides = tuple(_slide(slide, *sides) for slide, sides in zip(site.slides, pads, strict=True))
    shape = front.output_shape(site.shape, site.sizes)
    return Form(replace(site, slides=slides, shape=shape), front)


def _slide(old: Slide, before: int, after: int, output_padding: int = 0) -> Slide:
    return Slide(old.kernel, old.stride, old.dilation, before, after, output_padding=output_padding)


def _spec(sides: Iterable[tuple[Size, Size]]) -> PadSpec:
    return PadSpec(tuple(AxisPad(axis, *pair) for axis, pair in enumerate(sides, 2)))
