"""`anypad.torch.export`: capture a module whose padding depends on its input's size."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from torch import nn

if TYPE_CHECKING:
    from torch.export import ExportedProgram


def export(
    module: nn.Module,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    **options: Any,
) -> "ExportedProgram":
    """`torch.export.export`, with its arguments, for a module that decides its padding in Python.

    A branch on sizes whose arms only pad, crop or compute widths becomes one pad. Whatever else
    the capture assumes, and the declared sizes do not imply, is announced with a `PadWarning`.
    The program then runs beside the module, on each path through the merged branches and at the
    sizes 0 and 1 if they were declared. A difference gets a `PadWarning` too.
    """
    from anypad.capture.announcements import announce
    from anypad.capture.tracing import capture
    from anypad.program.range_guard import guarded
    from anypad.verify.modules.captured_program import announce_faults

    captured = capture(module, args, kwargs, dynamic_shapes, options)
    announce_faults(captured, module, args, kwargs)
    announce(captured.guards, stacklevel=2)
    return guarded(captured)
