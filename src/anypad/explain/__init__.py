"""`anypad.explain`: draw one pad, and spell it in every convention."""

import numbers
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from anypad.compat import lax, numpy, onnx, opencv, tensorflow, torch, torchvision
from anypad.compat._request import Request, Unsayable, call, literal
from anypad.core.arguments import is_sequence, parse_integer
from anypad.core.errors import PadError, brief, in_context
from anypad.core.fills import cast_fill
from anypad.core.spec import LARGEST_SIZE, MODES
from anypad.explain import other_conventions, parsing
from anypad.explain.picture import Line, Span, draw

if TYPE_CHECKING:
    from rich.text import Text

__all__ = ["explain"]

_MOST_AXES = 32


class _Convention(NamedTuple):
    read: Callable[[tuple[int, ...], Any, Any, Any], Request]
    spell: Callable[[Request], str]
    row: int = 0
    """How many numbers each axis takes, if the widths are a table and not a flat list."""


CONVENTIONS = {
    "anypad": _Convention(other_conventions.read_anypad, other_conventions.spell_anypad, 2),
    "numpy": _Convention(numpy.read, numpy.spell, 2),
    "torch": _Convention(torch.read, torch.spell),
    "torchvision": _Convention(torchvision.read, torchvision.spell),
    "onnx": _Convention(onnx.read, onnx.spell),
    "tensorflow": _Convention(tensorflow.read, tensorflow.spell, 2),
    "lax": _Convention(lax.read, lax.spell, 3),
    "opencv": _Convention(opencv.read, opencv.spell),
    "scipy": _Convention(other_conventions.read_scipy, other_conventions.spell_scipy, 2),
    "coreml": _Convention(other_conventions.read_coreml, other_conventions.spell_coreml),
    "tvm": _Convention(other_conventions.read_tvm, other_conventions.spell_tvm),
}
# Where one width, or one pair, stands for every axis.
_REPEATING = ("anypad", "numpy", "scipy")
_ALIASES = {
    **{"np": "numpy", "jnp": "numpy", "pytorch": "torch", "tf": "tensorflow", "cv2": "opencv"},
    **{"jax.lax": "lax", "scipy.ndimage": "scipy", "ndimage": "scipy", "mil": "coreml"},
}


@dataclass(frozen=True)
class Explanation:
    """What `explain` found. `str` gives the whole of it, and Rich prints it in colour."""

    output_shape: tuple[int, ...]
    calls: Mapping[str, str]
    """By convention, Python source that pads an array named `x`."""
    reasons: Mapping[str, str]
    """By convention, why it has no such call."""
    _picture: list[Line] = field(repr=False)

    def _lines(self) -> Iterator[Line]:
        yield from self._picture
        for name in CONVENTIONS:
            label = Span(f"{name:<13}", "bold")
            if name in self.calls:
                yield [label, Span(self.calls[name])]
            else:
                yield [label, Span(f"no call: it {self.reasons[name]}", "dim")]

    def __str__(self) -> str:
        return "\n".join("".join(span.text for span in line) for line in self._lines())

    def __rich__(self) -> "Text":
        from rich.text import Text

        return Text("\n").join(Text.assemble(*line) for line in self._lines())


def explain(
    widths: Any, mode: Any = "constant", *, shape: Any, source: str = "anypad", value: Any = 0
) -> Explanation:
    """Show where a pad's border comes from, and spell the same pad in every convention.

    Args:
        widths: The widths as `source` takes them, or as text such as `"1 2"`.
        mode: The mode, by the name that `source` gives it.
        shape: The shape of the data, or text such as `"8x3"`.
        source: anypad, numpy, torch, torchvision, onnx, tensorflow, lax, opencv, scipy, coreml
            or tvm.
        value: The fill as `source` takes it, or as text.

    Raises:
        PadError: The arguments do not describe a pad of this shape in that convention.
        TypeError: An argument is of the wrong type.
    """
    name = _convention_name(source)
    convention, lengths = CONVENTIONS[name], _shape(shape)
    if isinstance(widths, str):
        widths = parsing.widths(widths, convention.row, len(lengths), repeats=name in _REPEATING)
    if isinstance(mode, str):
        mode = mode.strip().lower()
    try:
        request = convention.read(lengths, widths, mode, _fill(value))
        output_shape = request.spec.output_shape(lengths)
        for slot in range(len(request.fills)):
            request.fill(slot)
    except (ValueError, TypeError) as error:
        cause = error if isinstance(error, TypeError) else PadError(error)
        raise in_context(cause, lengths, widths) from None
    computed = mode if name == "numpy" and mode not in MODES else None
    calls, reasons = _only_numpy(request, mode) if computed else _spelled(request)
    return Explanation(output_shape, calls, reasons, draw(request, computed))


def _spelled(request: Request) -> tuple[dict[str, str], dict[str, str]]:
    calls, reasons = {}, {}
    for name, convention in CONVENTIONS.items():
        try:
            calls[name] = convention.spell(request)
        except Unsayable as reason:
            reasons[name] = str(reason)
    return calls, reasons


def _only_numpy(request: Request, mode: str) -> tuple[dict[str, str], dict[str, str]]:
    ends = {"end_values": request.fills[0]} if mode == "linear_ramp" else {}
    if ends and len(request.fills) > 1:
        ends["end_values"] = np.reshape(request.fills, (-1, 2))
    calls = {
        name: call(function, "x", literal(tuple(request.pairs)), mode=mode, **ends)
        for name, function in (("anypad", "anypad.compat.numpy.pad"), ("numpy", "np.pad"))
    }
    return calls, {name: f"has no mode for '{mode}'" for name in CONVENTIONS if name not in calls}


def _convention_name(source: Any) -> str:
    name = "".join(str(source).lower().split())
    name = _ALIASES.get(name, name)
    if name not in CONVENTIONS:
        raise PadError(f"unknown convention {brief(source)}; use one of {', '.join(CONVENTIONS)}")
    return name


def _shape(shape: Any) -> tuple[int, ...]:
    given = parsing.shape(shape) if isinstance(shape, str) else shape
    lengths = tuple(
        parse_integer(n, "a length") for n in (given if is_sequence(given) else [given])
    )
    if not 1 <= len(lengths) <= _MOST_AXES or not all(1 <= n <= LARGEST_SIZE for n in lengths):
        raise PadError(
            f"cannot explain shape {brief(lengths)}; "
            f"give 1 to {_MOST_AXES} lengths of 1 or more, up to 2**61"
        )
    return lengths


def _fill(value: Any) -> Any:
    """`value` as Python's own numbers, which alone may go into a printed call."""
    if isinstance(value, str):
        value = parsing.fill(value)
    return _numbers(0 if value is None else value)


def _numbers(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {axis: _numbers(entry) for axis, entry in value.items()}
    if isinstance(value, tuple | list) and value:
        return [_numbers(entry) for entry in value]
    if not isinstance(value, numbers.Real):
        raise TypeError(f"a fill to explain is made of real numbers, not {brief(value)}")
    cast_fill(value, np.dtype(np.float32))
    return int(value) if isinstance(value, numbers.Integral) else float(value)
