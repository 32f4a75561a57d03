"""Record everything that a module's code can reach, and put it back after that code has run.

The walk starts at the module's attributes. It goes on through the functions that the module may
call, to the globals, closures, defaults and class attributes that their code names.
"""

import collections
import contextlib
import functools
import gc
import io
import random
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from anypad.capture import hooks, source_lines
from anypad.capture.branches.definitions import codes_in
from anypad.capture.state.saved import (
    MISSING,
    Change,
    SavedContents,
    SavedTable,
    SavedTensor,
    Variable,
)
from anypad.capture.state.values import (
    RANDOM_GENERATORS,
    attributes_of,
    contents_of,
    has_own_state,
    is_atom,
    is_users_class,
    is_users_module,
    stored_items,
)

CachedFunction: Any = type(functools.cache(abs))


class Snapshot:
    """The state of a module at one moment."""

    def __init__(self, module: Any, tensors: bool = True) -> None:
        """Without `tensors`, their values are not copied: a capture writes only to stand-ins."""
        self._copies_tensors = tensors
        self._seen: dict[int, Any] = {}
        self._tables: list[SavedTable] = []
        self._contents: list[SavedContents] = []
        self._tensors: list[SavedTensor] = []
        self._caches: list[tuple[Any, int]] = []
        self._names = {"forward"}
        """Every name in the code that was reached. A class or a module is searched for these."""
        self._unnamed: dict[str, list[SavedTable]] = collections.defaultdict(list)
        """By name, the classes and modules that have it, until some code names it."""
        self._globals: dict[int, SavedTable] = {}
        self.iterators: list[Variable] = []
        """The variables that hold an iterator, whose place cannot be put back."""
        self._pending: collections.deque[tuple[Any, Variable | None, bool]] = collections.deque()
        self.watch(module, shared=False)

    def holds(self, value: Any) -> bool:
        return id(value) in self._seen

    def watch(self, value: Any, shared: bool = True) -> None:
        """Add what can be reached from here. It is `shared` unless the module alone owns it."""
        if isinstance(value, MethodType):
            value = value.__func__
        if id(value) in self._seen:
            return
        self._add(value, None, shared)
        while self._pending:
            self._visit(*self._pending.popleft())

    def changes(self) -> list[Change]:
        found = []
        for table in self._tables:
            variables = (Variable(table, key) for key in table.changed_keys())
            found += [Change(variable, variable.get) for variable in variables]
        saved: list[SavedContents | SavedTensor] = [*self._contents, *self._tensors]
        for each in saved:
            if each.is_changed():
                current = functools.partial(contents_of, each.owner)
                found.append(Change(each.variable, current, in_place=True))
        return found

    def restore(self, compare_weights: bool = True) -> None:
        """Comparing every weight is slow, so between many runs their write counts can serve."""
        for table in self._tables:
            table.restore()
        for contents in self._contents:
            contents.restore()
        for tensor in self._tensors:
            is_weight = isinstance(tensor.owner, torch.nn.Parameter)
            if compare_weights or not is_weight or tensor.is_written():
                tensor.restore()
        for function, entries in self._caches:
            _clean_cache(function, entries)

    def _add(self, value: Any, variable: Variable | None, shared: bool) -> None:
        # The module's own objects go first, so that none of them is taken for a shared one.
        if not is_atom(value):
            add = self._pending.append if shared else self._pending.appendleft
            add((value, variable, shared))

    def _visit(self, value: Any, variable: Variable | None, shared: bool) -> None:
        if id(value) in self._seen:
            return
        self._seen[id(value)] = value
        prefix = f"{variable.name}." if variable else ""
        if isinstance(value, torch.Tensor):
            if self._copies_tensors and _can_copy(value):
                self._tensors.append(SavedTensor(value, variable))
        elif isinstance(value, dict):
            if variable is not None and variable.key in hooks.MODULE_TABLES:
                prefix = variable.table.prefix
            self._visit_dict(value, prefix, shared)
        elif isinstance(value, list | set | collections.deque | tuple | frozenset):
            if not isinstance(value, tuple | frozenset):
                self._contents.append(SavedContents(value, variable, shared))
            for item in value:
                self._add(item, variable, shared)
        elif isinstance(value, (np.ndarray, bytearray, *RANDOM_GENERATORS)):
            if not isinstance(value, random.SystemRandom | np.memmap):
                self._contents.append(SavedContents(value, variable, shared))
        elif isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            self.iterators += [variable] if variable else []
        else:
            self._visit_code(value, variable, shared)
        if has_own_state(value):
            self._visit_object(value, prefix, shared)

    def _visit_dict(self, mapping: dict[Any, Any], prefix: str, shared: bool) -> None:
        self._seen[id(mapping)] = mapping
        read = functools.partial(stored_items, mapping)
        self._open(SavedTable(read, functools.partial(_put, mapping), prefix, shared), shared)

    def _open(self, table: SavedTable, shared: bool) -> None:
        self._tables.append(table)
        for key, item in table.saved.items():
            if not is_atom(item):
                self._add(item, Variable(table, key), shared)

    def _visit_object(self, value: Any, prefix: str, shared: bool) -> None:
        shared = shared and not isinstance(value, torch.nn.Module)
        # A weak proxy has no attributes of its own, and stands for its module.
        attributes = vars(value) if isinstance(value, torch.nn.Module) else attributes_of(value)
        if attributes is not None:
            self._visit_dict(attributes, prefix, shared)
        if any("__slots__" in vars(kind) for kind in type(value).__mro__):
            write = functools.partial(_set_attribute, object, value)
            self._open(
                SavedTable(functools.partial(_slots_of, value), write, prefix, shared), shared
            )
        self._add(type(value), None, True)

    def _visit_code(self, value: Any, variable: Variable | None, shared: bool) -> None:
        """Functions, and what holds or wraps them."""
        parts: list[Any] = []
        if isinstance(value, FunctionType):
            self._visit_function(value)
        elif isinstance(value, CachedFunction):
            self._caches.append((value, value.cache_info().currsize))
            parts = [value.__wrapped__]
        elif isinstance(value, MethodType):
            parts = [value.__func__, value.__self__]
        elif isinstance(value, functools.partial):
            parts = [value.func, value.args, value.keywords]
        elif isinstance(value, property):
            parts = [value.fget, value.fset]
        elif isinstance(value, functools.cached_property):
            parts = [value.func]
        elif isinstance(value, staticmethod | classmethod):
            parts = [value.__func__]
        elif isinstance(value, type) and is_users_class(value):
            self._visit_namespace(value, functools.partial(_set_attribute, type, value))
            parts = list(value.__bases__)
        elif isinstance(value, ModuleType) and is_users_module(value):
            self._visit_namespace(value, functools.partial(_put, vars(value)))
        for part in parts:
            self._add(part, variable, True)

    def _visit_function(self, function: FunctionType) -> None:
        code = function.__code__
        if not source_lines.is_users(code.co_filename):
            self._add(vars(function).get("__wrapped__"), None, True)
            return
        self._visit_dict(vars(function), f"{function.__name__}.", True)
        for default in (function.__defaults__, function.__kwdefaults__):
            self._add(default, None, True)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if id(cell) not in self._seen:
                self._seen[id(cell)] = cell
                read = functools.partial(_read_cell, cell, name)
                self._open(SavedTable(read, functools.partial(_write_cell, cell), "", True), True)
        names, variables = names_in(code), function.__globals__
        if id(variables) not in self._globals:
            write = functools.partial(_put, variables)
            table = SavedTable(lambda: variables, write, "", True, self._names)
            self._globals[id(variables)] = table
            self._tables.append(table)
        new_names = names - self._names
        self._names |= new_names
        self._follow(self._globals[id(variables)], names)
        for name in new_names:
            for namespace in self._unnamed.pop(name, ()):
                self._follow(namespace, {name})

    def _visit_namespace(self, owner: Any, write: Callable[[Any, Any], None]) -> None:
        table = SavedTable(lambda: vars(owner), write, f"{owner.__name__}.", True, self._names)
        self._tables.append(table)
        for name in table.saved.keys() - self._names:
            self._unnamed[name].append(table)
        self._follow(table, self._names)
        self._follow(table, {"__call__", "__getattr__", "__getitem__", "__enter__", "__exit__"})

    def _follow(self, table: SavedTable, names: set[str]) -> None:
        for name in table.saved.keys() & names:
            self._add(table.saved[name], Variable(table, name), True)


_open_snapshots: dict[int, Snapshot] = {}
"""By the module's `id`. Only the thread that has the lock uses them."""


@contextlib.contextmanager
def preserved(module: Any, tensors: bool = True) -> Iterator[Snapshot]:
    """Whatever the module's code does in this block is undone, and no other thread converts.

    An inner block on the same module shares the outer one's copy, so put one around many runs.
    Python's and NumPy's random numbers move on between those, which shows if they matter.
    """
    with hooks.exclusive(), torch.random.fork_rng(gpus_of(module)):
        if tensors and id(module) in _open_snapshots:
            try:
                yield _open_snapshots[id(module)]
            finally:
                _open_snapshots[id(module)].restore(compare_weights=False)
            return
        snapshot = Snapshot(module, tensors)
        python_state, numpy_state = random.getstate(), np.random.get_state()
        if tensors:
            _open_snapshots[id(module)] = snapshot
        try:
            yield snapshot
        finally:
            if tensors:
                del _open_snapshots[id(module)]
            snapshot.restore()
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def gpus_of(module: object) -> set[torch.device]:
    """Each has a generator of random numbers, apart from the CPU's."""
    if not isinstance(module, torch.nn.Module):  # A reference may be a plain function.
        return set()
    return {x.device for x in (*module.parameters(), *module.buffers()) if x.is_cuda}


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType) -> set[str]:
    """The globals, attributes and free variables that a function's source names.

    A tool may add others, as pytest adds `@pytest_ar` for an assert. They lead to all of that tool.
    """
    names = (name for each in (code, *codes_in(code)) for name in each.co_names + each.co_freevars)
    return set(filter(str.isidentifier, names))


def _can_copy(tensor: torch.Tensor) -> bool:
    lazy = torch.nn.parameter.is_lazy(tensor)
    return not lazy and hooks.holds_data(tensor) and tensor.layout is torch.strided


def _clean_cache(function: Any, entries_before: int) -> None:
    """`lru_cache` can only be emptied, so one that had entries stays unless a stand-in got in."""
    if function.cache_info().currsize == 0:
        return
    held = hooks.pytree.tree_leaves(
        [each for each in gc.get_referents(function) if each is not vars(function)]
    )
    tensors = [each for each in held if isinstance(each, torch.Tensor)]
    if (tensors and not entries_before) or any(map(hooks.is_stand_in, tensors)):
        function.cache_clear()


def _put(mapping: dict[Any, Any], key: Any, value: Any) -> None:
    """Set or delete a key, bypassing a subclass, which may refuse the change or make others."""
    base: Any = collections.OrderedDict if isinstance(mapping, collections.OrderedDict) else dict
    if value is MISSING:
        base.__delitem__(mapping, key)
    else:
        base.__setitem__(mapping, key, value)


def _set_attribute(base: Any, owner: Any, name: str, value: Any) -> None:
    if value is MISSING:
        base.__delattr__(owner, name)
    else:
        base.__setattr__(owner, name, value)


def _slots_of(owner: Any) -> dict[str, Any]:
    """Read through their descriptors, since an empty slot would call `__getattr__`."""
    slots = {}
    for kind in type(owner).__mro__:
        for name, slot in vars(kind).items() if "__slots__" in vars(kind) else ():
            if type(slot) is MemberDescriptorType:
                with contextlib.suppress(AttributeError):
                    slots[name] = slot.__get__(owner)
    return slots


def _read_cell(cell: CellType, name: str) -> dict[str, Any]:
    try:
        return {name: cell.cell_contents}
    except ValueError:
        return {}


def _write_cell(cell: CellType, name: str, value: Any) -> None:
    if value is MISSING:
        del cell.cell_contents
    else:
        cell.cell_contents = value
