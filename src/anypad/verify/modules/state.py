"""Find state that a module carries from one call to the next, which no converted model does.

A module may well change as it runs: it fills a cache, or keeps its last result for a plot. Such a
change is state only if a later call's result can depend on it.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from anypad.capture import hooks, source_lines
from anypad.capture.programs import Captured
from anypad.capture.state import Snapshot, gpus_of, preserved
from anypad.capture.state.saved import Change
from anypad.capture.state.values import DEEPEST_DATA, contents_of, same_values
from anypad.program.stored_writes import state_of
from anypad.verify.compare import difference
from anypad.verify.inputs import made_up_calls
from anypad.verify.modules.examples import Examples
from anypad.verify.modules.program_sizes import space_of_inputs
from anypad.verify.modules.tensors import can_run, flat_outputs
from anypad.verify.runtime import Call, Outputs
from anypad.verify.tolerance import FLOAT


def announce_state(
    captured: Captured, examples: Examples, module: torch.nn.Module, keeps_buffers: bool = False
) -> None:
    """Add it to the capture's doubts. An exported program `keeps_buffers` up to date itself."""
    state = None
    if can_run(module):
        with preserved(module) as snapshot, torch.no_grad():
            state = _Probe(captured, examples, module, snapshot).find(keeps_buffers)
    lines = {name: source_lines.line_of(node) for name, node in state_of(captured.program).items()}
    names = [] if keeps_buffers else list(lines)
    if state is not None and not names:
        names.append(state.variable.name if state.variable else "a default argument")
    for name in names:
        line = lines.get(name) or source_lines.forward_line(module)
        captured.guards.note_unknown(state_reason(name), line)


def state_reason(name: str) -> str:
    return (
        f"it keeps state in {name!r} between calls, and only a first call is converted; "
        "pass the state in and out instead"
    )


class _Probe:
    def __init__(
        self, captured: Captured, examples: Examples, module: torch.nn.Module, snapshot: Snapshot
    ) -> None:
        self._examples, self._module, self._snapshot = examples, module, snapshot
        self._space = space_of_inputs(captured)
        self._sizes = {s: axis.example or axis.low for s, axis in self._space.axes.items()}

    def find(self, keeps_buffers: bool) -> Change | None:
        call, first = self._first_call(self._sizes, turn=0)
        changes = self._snapshot.changes()
        if keeps_buffers:
            changes = [change for change in changes if not self._is_buffer(change)]
        if first is None or not changes:
            return None
        after_one = _values(changes)
        second = self._run(call)
        after_two = _values(changes)
        self._first_call(self._sizes, turn=1)
        after_other_data = _values(changes)
        varying = []
        values = zip(changes, after_one, after_two, after_other_data, strict=True)
        for change, one, two, other in values:
            # A hook that a first call installs gets a new number in each fresh run.
            follows_data = not callable(one) and not same_values(one, other)
            if follows_data or not same_values(one, two):
                varying.append(change)
        if not _same(first, second):
            return (varying or changes)[0]
        read = self._read_by_next_call(call, first, varying)
        if read is not None:
            return read
        return changes[0] if self._remembers_a_size(call, first) else None

    def _first_call(self, sizes: dict[Any, int], turn: int) -> tuple[Call, Outputs | None]:
        """Run the module, as the user gave it, on random inputs that it takes."""
        for call in made_up_calls(self._examples.inputs, sizes, "", turn):
            self._snapshot.restore()
            outputs = self._run(call)
            if outputs is not None:
                break
        return call, outputs

    def _run(self, call: Call) -> Outputs | None:
        args, kwargs = self._examples.arguments(call)
        try:
            with torch.random.fork_rng(gpus_of(self._module)):
                return flat_outputs(self._module(*args, **kwargs))
        except Exception:  # the user's code
            return None

    def _read_by_next_call(
        self, call: Call, first: Outputs, varying: list[Change]
    ) -> Change | None:
        """A counter or a running maximum may change no result for a thousand calls."""
        if not varying:
            return None
        self._snapshot.restore()
        self._run(call)
        variables = {}
        for change in varying:
            if change.variable is None:
                return change
            variables[change.variable] = change.variable.get(), change
        for variable, (_, change) in variables.items():
            variable.set(_Tripwire(change))
        try:
            return None if _same(first, self._run(call)) else varying[0]
        except _Tripped as tripped:
            return tripped.change
        finally:  # Outside the module, a snapshot puts back only what holds numbers.
            for variable, (value, _) in variables.items():
                variable.set(value)

    def _remembers_a_size(self, call: Call, first: Outputs) -> bool:
        """Whether a call depends on an earlier one's size, as with a mask that is made once."""
        for sizes in self._other_sizes():
            other, fresh = self._first_call(sizes, turn=0)
            if fresh is not None:
                if not _same(first, self._run(call)):
                    return True
                self._snapshot.restore()
                self._run(call)
                if not _same(fresh, self._run(other)):
                    return True
        return False

    def _other_sizes(self) -> Iterator[dict[Any, int]]:
        smaller = {symbol: axis.low for symbol, axis in self._space.axes.items()}
        larger = {symbol: size + size // 2 + 1 for symbol, size in self._sizes.items()}
        for wish in (smaller, larger):
            sizes = self._space.near(wish)
            if sizes is not None and sizes != self._sizes:
                yield sizes

    def _is_buffer(self, change: Change) -> bool:
        tables = (hooks.tables_of(each)[0] for each in self._module.modules())
        variable = change.variable
        return variable is not None and any(variable.table.read() is table for table in tables)


def _values(changes: list[Change]) -> list[Any]:
    return [contents_of(change.current(), DEEPEST_DATA) for change in changes]


def _same(wanted: Outputs, got: Outputs | None) -> bool:
    if got is None or len(got) != len(wanted):
        return False
    return not any(difference(have, want, FLOAT) for have, want in zip(got, wanted, strict=True))


class _Tripped(BaseException):
    """Stops a run at a change of state. It is no `Exception`, so the model lets it through."""

    def __init__(self, change: Change) -> None:
        self.change = change


class _Tripwire:
    """Stands in for a value. It can be counted on or added to, but any other use trips it."""

    def __init__(self, change: Change) -> None:
        self._change = change

    def _trip(self, *_: Any, **__: Any) -> Any:
        raise _Tripped(self._change)

    def _absorb(self, *_: Any, **__: Any) -> "_Tripwire":
        return self

    __add__ = __sub__ = append = extend = add = _absorb
    __bool__ = __len__ = __iter__ = __getitem__ = __contains__ = __call__ = _trip
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __index__ = __float__ = _trip
    __hash__ = object.__hash__

    def __getattr__(self, name: str) -> Callable[..., Any]:
        raise _Tripped(self._change)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        leaves = hooks.pytree.tree_leaves((args, kwargs))
        return next(each for each in leaves if isinstance(each, cls))._trip()
