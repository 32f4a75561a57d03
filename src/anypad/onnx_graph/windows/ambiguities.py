"""Where ONNX's specification of a window is open, or has changed, and which reading is taken."""

from collections.abc import Iterator

from anypad.core.sizes import Size, is_zero
from anypad.onnx_graph.analysis.windows import Slide
from anypad.onnx_graph.windows.reader import WindowSite

DROPS_THE_LAST_WINDOW = 22
_SPLITS_AS_TODAY = 11


def open_points(site: WindowSite) -> str:
    """Empty unless the reading can decide this operator's result."""
    points = (point for _, slide, length in site.axes for point in _points(site, slide, length))
    return "; ".join(f"runtimes differ on {point}" for point in dict.fromkeys(points))


def _points(site: WindowSite, slide: Slide, length: Size) -> Iterator[str]:
    proves = site.sizes.proves
    if site.transposed:
        if slide.is_same or slide.output_length is not None:
            excess = slide.excess(length)
            if not proves(0, excess):
                yield "a result that is longer than the windows reach: anypad extends its end"
            if site.opset < _SPLITS_AS_TODAY and not is_zero(excess % 2):
                yield f"the side of an odd crop: anypad follows opset {_SPLITS_AS_TODAY}"
        return
    # Every runtime gives a convolution that ends one element early the same windows.
    if slide.is_same and not proves(0 if site.is_pool else -1, slide.shortfall(length)):
        yield "SAME with a stride past the window: anypad never crops the data"
    if slide.ceil_mode and slide.auto_pad == "VALID" and not is_zero(slide.rounding(length)):
        yield "`ceil_mode` with VALID: anypad rounds down"
    if slide.rounds_up:
        if site.opset < DROPS_THE_LAST_WINDOW and not proves(slide.late_start(length), -1):
            yield (
                "a last window that starts in the padding: "
                f"anypad drops it, as opset {DROPS_THE_LAST_WINDOW} does"
            )
        if site.counts_padding and slide.widths(length)[1] > slide.after:
            yield "what `ceil_mode` adds to an average: anypad does not count it"
