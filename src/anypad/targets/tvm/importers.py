"""TVM's ONNX and torch importers, with each pad as one fusable kernel.

Each needs packages that the other does not, and imports them when it is called.
"""

from typing import TYPE_CHECKING, Any

from anypad.core.errors import missing_extra
from anypad.sizes import input_checks
from anypad.sizes.ranges import Range
from anypad.targets.tvm import hooks, range_guard

if TYPE_CHECKING:
    import onnx
    import torch
    from tvm import IRModule


def from_onnx(
    model: "onnx.ModelProto",
    shape_dict: dict[str, Any] | None = None,
    dtype_dict: str | dict[str, str] | None = "float32",
    opset: int | None = None,
    keep_params_in_input: bool = False,
    sanitize_input_names: bool = True,
) -> "IRModule":
    """`tvm.relax.frontend.onnx.from_onnx`, for any Pad. Raises PadError for an invalid one."""
    try:
        from anypad.targets.tvm.onnx_model import PaddedModel
    except ModuleNotFoundError as error:
        raise missing_extra("tvm", error) from error

    padded = PaddedModel(model, shape_dict or {})
    options = shape_dict, dtype_dict, keep_params_in_input, sanitize_input_names
    module = hooks.import_onnx(padded.graph, opset or padded.opset, options, padded.convert)
    names = [value.name for value in padded.graph.input]
    return range_guard.guarded(module, names, padded.checks)


def from_exported_program(
    exported_program: "torch.export.ExportedProgram",
    *,
    keep_params_as_input: bool = False,
    unwrap_unit_return_tuple: bool = False,
    no_bind_return_tuple: bool = False,
    custom_convert_map: dict[str, Any] | None = None,
    run_ep_decomposition: bool = True,
) -> "IRModule":
    """`tvm.relax.frontend.torch.from_exported_program`, for any pad and for symbolic widths.

    A condition of the export that some of its sizes break is announced with a `PadWarning`.
    The module refuses those sizes, and all others that the export itself refuses.
    """
    try:
        from anypad.capture.announcements import announce
        from anypad.capture.hooks import exclusive
        from anypad.program.range_guard import checks_of, fed_names
        from anypad.targets.tvm import torch_program
    except ModuleNotFoundError as error:
        raise missing_extra("torch", error) from error

    with exclusive():
        captured = torch_program.read(exported_program)
        announce(captured.guards, stacklevel=2)
        module = torch_program.imported(
            captured,
            keep_params_as_input,
            unwrap_unit_return_tuple,
            no_bind_return_tuple,
            custom_convert_map,
            run_ep_decomposition,
        )
    names = fed_names(captured.program)
    # torch lets an axis with no bounds be empty.
    checks = [c for c in checks_of(captured) if c != input_checks.in_range(c.lengths[0], Range(1))]
    return range_guard.guarded(module, names, checks)
