"""Find where ONNX's specification of a window is open, or has changed between opsets."""

from collections.abc import Iterator

from anypad.core.sizes import Size, is_zero
from anypad.onnx_graph.analysis.windows import Slide
from anypad.onnx_graph.windows.reader import WindowSite

DROPS_THE_LAST_WINDOW = 22
"""From this opset, `ceil_mode` drops a last window that starts in the padding."""
_SWAPS_THE_ODD_CROP = 11
"""At this opset, a transposed convolution's odd element of crop changed sides."""


def describe_ambiguities(site: WindowSite) -> str:
    """Each open case that can decide this operator's result, with anypad's reading of it."""
    find = _in_transposed if site.transposed else _in_sliding
    cases = (case for _, slide, length in site.axes for case in find(site, slide, length))
    return "; ".join(f"runtimes differ on {case}" for case in dict.fromkeys(cases))


def _in_transposed(site: WindowSite, slide: Slide, length: Size) -> Iterator[str]:
    if not slide.is_same and slide.output_length is None:
        return
    excess = slide.excess(length)
    if not site.sizes.proves(0, excess):
        yield "a result that is longer than the windows reach: anypad extends its end"
    if site.opset < _SWAPS_THE_ODD_CROP and not is_zero(excess % 2):
        yield f"the side of an odd crop: anypad follows opset {_SWAPS_THE_ODD_CROP}"


def _in_sliding(site: WindowSite, slide: Slide, length: Size) -> Iterator[str]:
    proves = site.sizes.proves
    # Every runtime gives a convolution that ends one element early the same windows.
    least_agreed = 0 if site.is_pool else -1
    if slide.is_same and not proves(least_agreed, slide.shortfall(length)):
        yield "SAME with a stride past the window: anypad never crops the data"
    if slide.ceil_mode and slide.auto_pad == "VALID" and not is_zero(slide.rounding(length)):
        yield "`ceil_mode` with VALID: anypad rounds down"
    if not slide.rounds_up:
        return
    if site.opset < DROPS_THE_LAST_WINDOW and not proves(slide.late_start(length), -1):
        yield (
            "a last window that starts in the padding: "
            f"anypad drops it, as opset {DROPS_THE_LAST_WINDOW} does"
        )
    _, after = slide.widths(length)
    if site.counts_padding and after > slide.after:
        yield "what `ceil_mode` adds to an average: anypad does not count it"
