"""Make a decoder's cache into plain tensors that go in and come out.

The cache is the part of the module's result that comes back twice as long when the same call is
made again with it. Any object will do whose tensors sit in attributes, lists, tuples or dicts.
"""

import copy
import enum
import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.export import Dim

from anypad.capture import hooks
from anypad.capture.declarations import as_dims, from_zero, resized, tiled
from anypad.capture.dims import Axis, declared_axes
from anypad.capture.failures import explained
from anypad.capture.hooks import pytree
from anypad.capture.state import preserved
from anypad.capture.state.values import has_own_state, same_values
from anypad.capture.tracing import check_call
from anypad.core.errors import PadError, brief
from anypad.verify.compare import difference
from anypad.verify.modules.tensors import flat_outputs
from anypad.verify.tolerance import share_for

Place = tuple[Any, ...]
"""The attributes, keys and indices that lead to a value in a cache."""
Inputs = dict[str, Any]
_NOT_FOUND = (
    "the module returns no cache that it takes back and makes longer by each new token; "
    "a Hugging Face model needs use_cache=True, and an example shorter than its sliding window"
)


def _mapped(value: Any, change: Callable[[Place, Any], Any], place: Place = (), *above: Any) -> Any:
    """A copy of the containers, in which each other value is what `change` makes of it."""

    def inner(key: Any, item: Any) -> Any:
        return _mapped(item, change, (*place, key), value, *above)

    if any(value is each for each in above):
        raise PadError("the module's cache refers to itself; pass its tensors in and out instead")
    if isinstance(value, list | tuple):
        items = (inner(*pair) for pair in enumerate(value))
        return getattr(value, "_make", type(value))(items)
    is_object = has_own_state(value) and hasattr(value, "__dict__") and not callable(value)
    if not (isinstance(value, dict) or is_object) or isinstance(value, enum.Enum):
        return change(place, value)
    twin = copy.copy(value)
    table = twin if isinstance(twin, dict) else vars(twin)
    for key, item in list(table.items()):
        table[key] = inner(key, item)
    return twin


def _values_in(cache: Any) -> dict[Place, Any]:
    values: dict[Place, Any] = {}
    _mapped(cache, values.setdefault)
    return values


def _tensors_in(cache: Any) -> dict[Place, torch.Tensor]:
    return {place: x for place, x in _values_in(cache).items() if isinstance(x, torch.Tensor)}


def _parts_of(result: Any) -> dict[Any, Any]:
    if isinstance(result, Mapping):
        return dict(result)
    if hasattr(result, "_asdict"):
        return dict(result._asdict())
    return dict(enumerate(result if isinstance(result, list | tuple) else [result]))


def _name(prefix: str, place: Place) -> str:
    return re.sub(r"\W", "_", "_".join([prefix, *(str(key).strip("_") for key in place)]))


@dataclass(frozen=True)
class _Layout:
    parameter: str
    key: Any
    """Where the cache is among the parts of the module's result."""
    first: Any
    """The cache after the first call."""
    length: int
    """That cache's length."""
    growing: dict[Place, int]
    """The axis along which each tensor grows. A tensor of fixed size has none."""
    counters: frozenset[Place]
    """The numbers that equal the length."""

    def length_of(self, tensors: Mapping[Place, torch.Tensor]) -> Any:
        place, axis = next(iter(self.growing.items()))
        return tensors[place].shape[axis]

    def filled(self, tensors: Mapping[Place, torch.Tensor]) -> Any:
        values = dict.fromkeys(self.counters, self.length_of(tensors)) | dict(tensors)
        return _mapped(self.first, values.get)

    def tensors_at(self, length: int) -> dict[Place, torch.Tensor]:
        """The first call's values, repeated. At length 0, those of a fixed size are zeros."""
        tensors = _tensors_in(self.first)
        for place, x in tensors.items():
            if place in self.growing:
                tensors[place] = tiled(x, self.growing[place], length)
            elif not length:
                tensors[place] = torch.zeros_like(x)
        return tensors

    def require_nothing_lost(self, cache: Any) -> None:
        """The next call sees only the tensors, so they must be enough to build this cache again."""
        values, first = _values_in(cache), _values_in(self.first)
        if values.keys() != first.keys():
            raise PadError("the module's cache changes its layout from one call to the next")
        length = self.length_of(values)
        for place, value in values.items():
            if place in self.growing:
                is_kept = value.shape[self.growing[place]] == length
            elif place in self.counters:
                is_kept = value == length
            else:
                is_kept = isinstance(value, torch.Tensor) or same_values(value, first[place])
            if not is_kept:
                raise PadError(
                    f"{_name('cache', place)} does not follow from the cache's length; "
                    "if the model has a sliding window, declare sizes that stay below it"
                )


class _Decoder(torch.nn.Module):
    """Takes all of its inputs by name, and returns a dict of tensors."""

    layout: _Layout

    def __init__(self, model: torch.nn.Module, positional: list[str]) -> None:
        super().__init__()
        self.model, self.positional, self.training = model, positional, model.training

    def parts(self, inputs: Inputs) -> dict[Any, Any]:
        kwargs = {name: x for name, x in inputs.items() if name not in self.positional}
        return _parts_of(self.model(*(inputs[name] for name in self.positional), **kwargs))

    def take(self, names: Iterable[str]) -> None:
        """torch matches dynamic shapes to named parameters only, and not to `**inputs`."""

        def forward(**inputs: Any) -> dict[str, torch.Tensor]:
            return self._step(inputs)

        kind = inspect.Parameter.KEYWORD_ONLY
        parameters = [inspect.Parameter(name, kind) for name in names]
        vars(forward)["__signature__"] = inspect.Signature(parameters)
        self.forward = forward

    def _step(self, inputs: Inputs) -> dict[str, torch.Tensor]:
        layout, past = self.layout, {}
        for place in _tensors_in(layout.first):
            x = inputs.pop(_name("past", place))
            past[place] = x if place in layout.growing else x.clone()  # It may be written in place.
        parts = self.parts(inputs | {layout.parameter: layout.filled(past)})
        cache = parts.pop(layout.key)
        layout.require_nothing_lost(cache)
        outputs: dict[str, torch.Tensor] = {}
        for key, part in (*parts.items(), ("present", cache)):
            for place, y in _tensors_in(part).items():
                name = _name(key if isinstance(key, str) else f"output_{key}", place)
                is_repeated = any(y is other for other in outputs.values())
                outputs[name] = y.clone() if is_repeated else y  # A value has only one name.
        return outputs


def with_cache_as_tensors(
    module: Any, args: Any, kwargs: Any, dynamic_shapes: Any, past: Any
) -> tuple[torch.nn.Module, Inputs, Any]:
    """A module whose cache is tensors of length `past`, with its kwargs and dynamic shapes.

    The example is a first call, which has no cache yet.
    """
    check_call(module, args)
    if type(past) is not Dim:
        raise PadError(
            f'cache is the Dim of its length, such as Dim("past", max=1000); got {brief(past)}'
        )
    past = past if past.min else from_zero(past)
    kwargs = dict(kwargs or {})
    with explained():
        shapes = as_dims(module, args, kwargs, dynamic_shapes, past)
        probe = _Probe(module, args, kwargs, shapes, past)
        layout = probe.decoder.layout = probe.layout()
        if not past.min:
            probe.require_empty_is_none(layout)
        followers = probe.followers(layout)
    length = int(min(max(layout.length + 1, past.min), past.max))
    inputs, tensors = probe.inputs_at(length), layout.tensors_at(length)

    declared = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
    entries = hooks.dims_of_inputs(module, args, kwargs, shapes) if shapes else []
    entry_of = {id(x): entry for _, x, entry in entries}
    for old, new in zip(*map(pytree.tree_leaves, (probe.inputs, inputs)), strict=True):
        if isinstance(old, torch.Tensor):
            declared[new] = entry_of.get(id(old))
    inputs.pop(layout.parameter, None)
    for place, x in tensors.items():
        name = _name("past", place)
        if name in inputs:
            raise PadError(f"two inputs would be named {brief(name)}; rename the module's own")
        inputs[name] = x
        growing = {layout.growing[place]: past} if place in layout.growing else {}
        declared[x] = followers.get(place, {}) | growing
    probe.decoder.take(inputs)
    return probe.decoder, inputs, declared


class _Probe:
    """Finds out by a few eager calls how a module uses its cache."""

    def __init__(
        self, module: torch.nn.Module, args: Any, kwargs: Inputs, shapes: Any, past: Dim
    ) -> None:
        self._parameters = inspect.signature(module.forward).parameters
        names = [p.name for p in self._parameters.values() if p.kind < p.VAR_POSITIONAL]
        names = [names[i] if i < len(names) else f"args_{i}" for i in range(len(args))]
        self.decoder = _Decoder(module, names)
        self.inputs = dict(zip(names, args, strict=True)) | kwargs
        self._axes, self._past = declared_axes(module, args, kwargs, shapes), past.__name__
        if any(axis.tensor is None for axis in self._axes):
            raise PadError("beside a cache, only tensors can be dynamic; pass the number in one")
        self._first = self._run(self.inputs)

    def inputs_at(self, past: int, **others: int) -> Inputs:
        inputs: Inputs = resized(self.inputs, self._axes, {self._past: past, **others})
        return inputs

    def layout(self) -> _Layout:
        self.inputs_at(0)  # A formula that cannot be read is an error of its own.
        for parameter, key in self._candidates():
            first = self._first[key]
            # A mask is as long as the cache, and which of these is its length is not yet known.
            lengths = {n for x in _tensors_in(first).values() for n in x.shape}
            for length in sorted(lengths - {0}):
                inputs = self.inputs_at(length) | {parameter: _mapped(first, _copied)}
                try:
                    second = self._run(inputs)[key]
                except Exception:  # the user's code, which may have been given the wrong thing
                    continue
                layout = _grown(_Layout(parameter, key, first, length, {}, frozenset()), second)
                if layout.growing:
                    layout.require_nothing_lost(second)
                    return layout
        raise PadError(_NOT_FOUND)

    def require_empty_is_none(self, layout: _Layout) -> None:
        empty = layout.filled(layout.tensors_at(0))
        started = self._run(self.inputs | {layout.parameter: empty})
        got, wanted = (flat_outputs(_tensors_in(parts)) for parts in (started, self._first))
        share = share_for(False, any(y.dtype.itemsize == 2 for y in wanted), False)
        pairs = zip(got, wanted, strict=False)
        if len(got) != len(wanted) or any(difference(a, b, share) for a, b in pairs):
            raise PadError(
                "the module's first call is not the same as a call with an empty cache, as when it "
                "stores an encoder's keys; let the cache's length start at 1, for the later calls"
            )

    def followers(self, layout: _Layout) -> dict[Place, dict[int, str]]:
        """The cache's axes that follow an input's, such as the batch, each with its formula."""
        found: dict[Place, dict[int, str]] = {}
        named = {axis.root: axis for axis in self._axes if axis.name.isidentifier()}
        for root, axis in named.items():
            other = _another_length(axis)
            if root in ("", self._past) or other is None:
                continue
            steps = (other - axis.offset) // axis.scale
            changed = _tensors_in(self._run(self.inputs_at(0, **{root: steps}))[layout.key])
            for place, x in _tensors_in(layout.first).items():
                lengths = zip(x.shape, changed.get(place, x).shape, strict=False)
                for index, (old, new) in enumerate(lengths):
                    times = old // axis.length
                    if times and (old, new) == (times * axis.length, times * other):
                        formula = axis.name if times == 1 else f"{times} * {axis.name}"
                        found.setdefault(place, {})[index] = formula
        return found

    def _candidates(self) -> Iterator[tuple[str, Any]]:
        """A parameter that the example leaves empty, and a part of the result to pass to it."""
        defaults = {name: p.default for name, p in self._parameters.items()}
        free = [name for name, value in (defaults | self.inputs).items() if value is None]
        same_name = [(name, name) for name in free if name in self._first]
        yield from same_name or ((name, key) for key in reversed(self._first) for name in free)

    def _run(self, inputs: Inputs) -> dict[Any, Any]:
        inputs = pytree.tree_map_only(torch.Tensor, torch.clone, inputs)
        with preserved(self.decoder.model), torch.no_grad():
            parts = self.decoder.parts(inputs)
            return {key: _mapped(part, _copied) for key, part in parts.items()}


def _copied(_: Place, value: Any) -> Any:
    return value.clone() if isinstance(value, torch.Tensor) else value


def _grown(layout: _Layout, second: Any) -> _Layout:
    """With whatever went from the first cache's length to twice that."""
    doubled = layout.length, 2 * layout.length
    growing, counters, later = {}, set(), _values_in(second)
    for place, old in _values_in(layout.first).items():
        new = later.get(place)
        if isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor):
            lengths = list(zip(old.shape, new.shape, strict=False))
            if doubled in lengths:
                growing[place] = lengths.index(doubled)
        elif type(old) is type(new) is int and (old, new) == doubled:
            counters.add(place)
    return replace(layout, growing=growing, counters=frozenset(counters))


def _another_length(axis: Axis) -> int | None:
    lengths = axis.length + axis.scale, axis.length - axis.scale
    return next((n for n in lengths if n > 0 and axis.allows(n)), None)
