"""Check, fix and verify an ONNX model for a target that is given by its name."""

from collections.abc import Mapping, Sequence
from typing import Any

from anypad.core.errors import PadError
from anypad.core.termination import unwinding_on_termination
from anypad.lowering.report import Report
from anypad.onnx_graph import files, range_guard, rewrite
from anypad.onnx_graph.acceptance import Accept
from anypad.onnx_graph.analysis.ranges import Dims
from anypad.onnx_graph.rewrite import Fixed
from anypad.targets import target_named
from anypad.verify.onnx_files.reference import verify_file
from anypad.verify.worker import Worker


def check(
    model: files.Source, target: str, *, dims: Dims | None = None, accept: Accept = None
) -> Report:
    """What `target` does with each pad of the model, and how `fix` would mend it.

    Args:
        model: An `onnx.ModelProto`, or the path of a model. External weights are not loaded.
        target: `onnxruntime`, `openvino`, `tvm`, `tensorrt`, `ort-coreml` or `ort-qnn`.
        dims: `{name: size, (low, high) or (low, high, multiple)}` for named input axes, to prove
            more pads safe. A range that is stored in the model is used by default.
        accept: The names of findings to clear, such as `frozen-same`. The report records them.
    """
    return check_each(model, [target], dims, accept)[0]


def check_each(
    model: files.Source, targets: Sequence[str], dims: Dims | None, accept: Accept = None
) -> list[Report]:
    """`check` for several targets, from one reading of the model."""
    backends = [target_named(name).backend() for name in targets]
    return rewrite.check(files.load(model), backends, dims, accept)


def fix(
    model: files.Source, target: str, *, dims: Dims | None = None, accept: Accept = None
) -> Fixed:
    """A copy of the model whose pads `target` runs right. The arguments are those of `check`.

    With `dims`, the copy refuses every size outside them.
    """
    backend = target_named(target).backend()
    return rewrite.fix(files.load(model), backend, dims, accept)


@unwinding_on_termination()
def verify(
    original: files.Source,
    fixed: files.Source,
    target: str,
    *,
    inputs: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    dims: Dims | None = None,
    time_limit: float = 600,
    accept: Accept = None,
) -> Report:
    """Run `fixed` on the target, and compare it with ONNX's meaning of `original`.

    `inputs` is a dict of arrays by name, or a list of them. Without it, inputs are made up at
    several sizes within `dims`, which is by default the range that is stored in `fixed`.
    `time_limit` is in seconds, for each compilation and each run. `accept` is as in `check`.

    There is one finding for each pad and each window operator, one more if the model as a whole
    fails or was not verified, and one for each axis in `dims` at some of whose sizes the original
    fails.
    """
    backend = target_named(target).backend()
    if not 0 < time_limit <= 1e6:
        raise PadError(f"the time limit is {time_limit}; give from 1 to a million seconds")
    before, after = files.load(original), files.load(fixed)
    dims = range_guard.dims_for(before.proto, after.proto, dims)
    # If other sizes are given, the file may rightly run just outside them.
    stored = range_guard.stored(after.proto).ranges
    guarded = bool(stored) and range_guard.ranges_of(after.proto, dims) == stored
    with Worker(time_limit) as worker:
        return verify_file(
            before, after, backend, worker, inputs=inputs, dims=dims, accept=accept, guarded=guarded
        )
