"""What MIL's own `pad` can do, by its source and public reports: Apple's runtime was not run."""

from collections.abc import Iterator

from anypad.core.sizes import is_known
from anypad.core.spec import AxisPad, Mode
from anypad.lowering.report import Status
from anypad.lowering.target import Capabilities, Site, Verdict, worst

MIL_MODES: dict[Mode, str] = {"constant": "constant", "reflect": "reflect", "edge": "replicate"}
MODES_BY_NAME: dict[str, Mode] = {name: mode for mode, name in MIL_MODES.items()}


def native(site: Site) -> Verdict:
    return worst(_limits(site))


COREML = Capabilities(native)


def _limits(site: Site) -> Iterator[Verdict]:
    if site.dtype not in ("float16", "float32"):
        yield Verdict(Status.WRONG, f"pad takes only floats, so {site.dtype} data becomes float")
    for pad in site.spec.active:
        yield from _axis_limits(pad, site)


def _axis_limits(pad: AxisPad, site: Site) -> Iterator[Verdict]:
    rank, widths, proves = len(site.shape), (pad.before, pad.after), site.sizes.proves
    if pad.mode not in MIL_MODES:
        yield Verdict(Status.REFUSED, f"pad has no {pad.mode} mode")
    if rank > 1 and not is_known(*widths):
        yield Verdict(Status.REFUSED, "run-time widths work only at rank 1")
    for width in widths:
        if not proves(0, width):
            status = Status.REFUSED if is_known(width) else Status.CONDITIONAL
            yield Verdict(status, f"pad takes no negative width, and this one is {width}")
    if pad.mode == "constant":
        if site.fills[0] is None:
            yield Verdict(Status.REFUSED, "the fill must be a constant")
        return
    if pad.axis < rank - 2:
        yield Verdict(Status.REFUSED, f"{pad.mode} works only on the last two axes")
    length = site.shape[pad.axis]
    for width in widths:
        least = width + int(pad.mode == "reflect")
        if not proves(least, length):
            status = Status.REFUSED if proves(length + 1, least) else Status.CONDITIONAL
            yield Verdict(status, f"fails if axis {pad.axis} has fewer than {least} elements")
