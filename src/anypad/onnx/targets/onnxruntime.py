"""ONNX Runtime's CPU provider."""

import functools
from collections.abc import Iterator
from importlib import metadata

from anypad.lowering.report import Status
from anypad.lowering.target import Site, Verdict, need
from anypad.onnx.reader import Spelling
from anypad.onnx.targets import profile
from anypad.onnx.targets.profile import COMMON_TYPES, Profile, refused


def faults(site: Site, spelling: Spelling, opset: int) -> Iterator[Verdict]:
    if opset < 2:
        yield refused("has no Pad at opset 1")
    if opset < 6 and site.dtype == "float16":
        yield refused("has no Pad for float16 before opset 6")
    if site.dtype in ("int16", "uint16", "string"):
        yield refused(f"has no Pad for {site.dtype}")
    if spelling.axes == "int32":
        yield refused("takes no int32 `axes`")
    yield from profile.wide_reflects(site, Status.REFUSED, "stops with an error")
    mode = profile.mode_of(site)
    if mode == "wrap":
        yield from profile.empty_axes(site, Status.REFUSED, "stops with an error")
        yield from _wide_wraps(site) if _wraps_wrongly() else ()
    for pad in site.spec.active if mode != "constant" else ():
        cause = f"nothing is left of axis {pad.axis}"
        kept = profile.kept_length(site, pad)
        yield need(site, 1, kept, Status.REFUSED, "stops with an error", cause)


def _wide_wraps(site: Site) -> Iterator[Verdict]:
    for pad in site.spec.active:
        if pad.mode == "wrap":
            kept, cause = (
                profile.kept_length(site, pad),
                f"a width on axis {pad.axis} passes the length",
            )
            for width in (pad.before, pad.after):
                yield need(
                    site, width, kept, Status.WRONG, "up to 1.30, gives wrong numbers", cause
                )


@functools.cache
def _wraps_wrongly() -> bool:
    """Whether the installed release, of whichever build, is one that gets a wide wrap wrong."""
    for name in ("onnxruntime", "onnxruntime-gpu"):
        for build in metadata.distributions(name=name):
            return tuple(map(int, build.version.split(".")[:2])) <= (1, 30)
    return False


def limits(site: Site) -> Verdict:
    return profile.measured_types(site, {*COMMON_TYPES, "string"}, ("complex64", "complex128"))


PROFILE = Profile(
    "onnxruntime",
    "measured on ONNX Runtime 1.32 (CPU)",
    "onnxruntime",
    faults,
    limits,
    first_concat=4,
    folds_shapes=True,
    precautions=_wide_wraps,
)
