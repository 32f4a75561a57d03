"""OpenVINO's CPU plugin, at float32 precision."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from anypad.core.sizes import is_known, is_zero
from anypad.lowering.report import Status
from anypad.lowering.target import RUNS, Site, Verdict, need
from anypad.onnx.reader import Spelling
from anypad.onnx.targets import profile
from anypad.onnx.targets.profile import COMMON_TYPES, NARROW_64, Profile, refused

_INT32 = np.iinfo(np.int32)


def _faults(site: Site, spelling: Spelling, opset: int) -> Iterator[Verdict]:
    mode, fixed_widths = profile.mode_of(site), not profile.has_run_time_widths(site)
    if mode == "wrap":
        yield refused("has no wrap mode")
    if mode == "reflect":
        yield from profile.empty_axes(site, Status.REFUSED, "stops with an error")
    if profile.has_run_time_fill(site):
        if fixed_widths and is_known(*site.shape):
            yield Verdict(Status.WRONG, "takes a run-time fill for 0")
        else:
            yield Verdict(Status.CONDITIONAL, "takes a run-time fill for 0 if shapes are static")
    elif mode == "constant" and "int" in site.dtype and profile.rounds_in_float32(site.fills):
        yield Verdict(Status.WRONG, "rounds an integer fill to float32")
    crops = any(not site.sizes.proves(0, w) for p in site.spec.active for w in (p.before, p.after))
    status = Status.WRONG if crops or not fixed_widths else Status.REFUSED
    yield from profile.wide_reflects(site, status, "fails, or gives wrong numbers")
    for pad in site.spec.active:
        # It works out bounds for a length ahead of the run, and gets them wrong under a crop.
        if spelling.width_operators:
            for width in (pad.before, pad.after):
                cause = f"a computed width crops axis {pad.axis}"
                yield (
                    RUNS
                    if is_known(width)
                    else need(site, 0, width, Status.REFUSED, "fails", cause)
                )
        cause = f"the crop passes the end of axis {pad.axis}"
        yield need(site, 0, profile.kept_length(site, pad), Status.REFUSED, "may crash", cause)


def _limits(site: Site) -> Verdict:
    if any(map(is_zero, site.shape)) and profile.has_run_time_widths(site):
        return Verdict(Status.UNKNOWN, "may lose the shape of empty data under run-time widths")
    if site.dtype == "float64":
        return Verdict(Status.WRONG, "rounds float64 data to float32, in every operator", NARROW_64)
    if site.dtype in ("int64", "uint64", "uint32"):
        if any(
            fill is not None and not _INT32.min <= int(fill) <= _INT32.max for fill in site.fills
        ):
            return Verdict(
                Status.WRONG, f"narrows {site.dtype} to int32, and the fill does not fit"
            )
        return Verdict(
            Status.CONDITIONAL,
            f"narrows {site.dtype} data: wrong if a value passes int32",
            NARROW_64,
        )
    return profile.measured_types(site, COMMON_TYPES, ("complex64", "complex128", "string"))


def _runs_body(node: ir.Node) -> Verdict:
    body = node.attributes.get_graph("body") if node.op_type == "Scan" else None
    if body is not None and any(
        value is not None and value.graph is not body for inner in body for value in inner.inputs
    ):
        return refused("has no Scan whose body reads a value from outside")
    return RUNS


PROFILE = Profile(
    "openvino",
    "measured on OpenVINO 2026.5 (CPU)",
    "openvino",
    _faults,
    _limits,
    _runs_body,
    runs_functions=False,
    float32_remainders=True,
    faulty_in_widths=frozenset({"Abs"}),
)
