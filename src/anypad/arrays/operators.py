"""Run a pad with a library's own operators, so that it keeps their gradients and graphs."""

from typing import Any

from anypad.arrays.narrowing import narrow
from anypad.lowering.builder import Builder
from anypad.lowering.choose import choose
from anypad.lowering.emit import emit
from anypad.lowering.report import Status
from anypad.lowering.target import Capabilities, Site, Verdict

NO_PAD = Verdict(Status.REFUSED, "the library's own pad does not do this")
WITHOUT_PAD = Capabilities(lambda _: NO_PAD)


def by_operators(x: Any, site: Site, target: Capabilities, builder: Builder[Any]) -> Any:
    """The result may be `x` or a view of it, if no width is positive."""
    site.spec.output_shape(site.shape, site.sizes)
    narrowed = narrow(site.spec, site.shape)
    if narrowed.runs:
        x = narrowed.read(x, builder.concat)
    site = Site(narrowed.spec, narrowed.shape, sizes=site.sizes)
    return emit(choose(site, target), site, builder, x)


def has_one_fill(site: Site) -> bool:
    """Whether a plain constant pad could do it."""
    pads = site.spec.axes
    slots = {slot for pad in pads for slot in pad.fills}
    return len(slots) == 1 and all(pad.mode == "constant" for pad in pads)
