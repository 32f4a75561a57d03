"""Answer torch's questions about sizes, and record each answer that the ranges do not prove."""

import contextlib
import gc
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

import sympy
import torch
from torch.overrides import TorchFunctionMode

from anypad.capture import error_handling, hooks, source_lines
from anypad.capture.dims import Axis, Sizes, keeping_float_order, to_torch
from anypad.capture.hooks import Expr
from anypad.capture.operators import operator_name
from anypad.sizes.prover import Point

# torch's functions that choose strides, which no value depends on.
_LAYOUT = re.compile(
    r"contiguous|stride|memory_format|channels_last|overlapping|physical_perm|collapse_view"
)
# Their C++ asks only whether it can avoid a copy. The result's shape is computed in Python.
VIEW_OR_COPY = ("reshape", "reshape_as", "flatten")
# Those that raise if the condition is false, as the eager module does.
_CHECK = re.compile(r"_check_with$|expect_true$|_verify_\w+_size$")
_NEAREST_FRAMES = 12
_OBJECTS_PER_COLLECTION = 50_000
RETRACING = "a decomposition"
"""Stands for the operator while a converter traces the program again."""


@dataclass(frozen=True)
class Assumption:
    condition: Expr
    source: str
    """The user's file and line."""
    required: bool = False
    """Whether the module itself fails where the condition does."""
    why: str = ""
    """Why it could not be avoided."""
    exported: bool = False
    """Whether it was read from a program that torch captured."""


@dataclass(frozen=True)
class Doubt:
    """An assumption that the declared sizes do not imply."""

    source: str
    words: str
    breaks_at: Point | None
    """None if it could be neither proved nor refuted."""
    condition: Expr = sympy.false


@dataclass(frozen=True)
class _Kept:
    assumption: Assumption
    breaks_at: Point | None
    is_limit: bool
    """Whether it only says which of the sizes that the user left open the module takes."""


class Guards:
    """The assumptions of one capture."""

    def __init__(self, sizes: Sizes, general: bool) -> None:
        self.sizes, self.domain = sizes, sizes.domain
        envs = (hooks.shape_env_of(axis.length) for axis in sizes.axis_of.values())
        self._shape_env = next(envs, None)
        self.general = general
        """Whether torch takes its path for any size, even if the example allows a special one."""
        self.went_general = False
        self.operator = ""
        """The name of the torch operator that is running, if one is."""
        self.operands: Any = ()
        self.relied_on_layout = False
        self.decide: Callable[[Expr], Any] | None = None
        """Answers in the place of the example while the arms of a branch are explored."""
        self.held: list[list[Assumption]] = []
        """For each test being evaluated, the assumptions that a merge may yet make needless."""
        self._hooks = contextlib.ExitStack()
        self._tidy = self._is_retracing = False
        self._kept: dict[Assumption, _Kept] = {}
        self._unknowns: list[Doubt] = []

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        if self._shape_env is None:
            yield
            return
        with self._hooks, _collecting_rarely():
            answers = self._evaluate, self._fact, {__file__}
            self._hooks.enter_context(hooks.answering(self._shape_env, *answers))
            self._hooks.enter_context(hooks.plain_views(self._shape_env))
            self._hooks.enter_context(hooks.uncached_views(self.sizes.axes[0].tensor))
            self._tidy = False
            self._hooks.enter_context(hooks.tidying(self._shape_env, self._tidied))
            yield

    @contextlib.contextmanager
    def inside(self, operator: str, operands: Any = ()) -> Iterator[None]:
        """The questions that follow are this operator's own."""
        before = self.operator, self.operands, self._is_retracing
        self.operator, self.operands, self.relied_on_layout = operator, operands, False
        self._is_retracing |= operator == RETRACING
        try:
            yield
        finally:
            self.operator, self.operands, self._is_retracing = before

    def tidy_sizes(self) -> None:
        """Simplify each size from now on. Otherwise the shapes stay just as torch writes them."""
        if self._shape_env is not None and not self._tidy:
            self._tidy = True
            hooks.read_sizes_again(self._shape_env)

    def _tidied(self, expr: Expr) -> Expr:
        if self._tidy:
            expr = self.sizes.tidied(expr)
        return keeping_float_order(expr)

    def ask(self, condition: Expr, source: str) -> bool:
        """Branch on a condition, as `bool` of a `SymBool` does."""
        if self.decide is not None:
            return bool(self.decide(condition))
        answer = bool(self.domain.at_example(condition))
        self._hold(Assumption(condition if answer else ~condition, source))
        return answer

    def keep(self, assumption: Assumption, tell_torch: bool = True) -> None:
        """Record an assumption.

        From here on the capture relies on it, and the program checks it.
        """
        condition = assumption.condition
        proves = self._proves if tell_torch else self.domain.proves
        if proves(condition):
            return
        breaks_at = self.domain.witness(~condition)
        self._kept[assumption] = _Kept(assumption, breaks_at, self._is_limit(assumption))
        if tell_torch:
            for part in sympy.And.make_args(condition):
                hooks.ask_torch(self._shape_env, to_torch(part), True)
        self.domain.assume(condition)

    def note_unknown(self, reason: str, source: str = "") -> None:
        """The capture may differ from the module, for a reason that is no condition on sizes."""
        doubt = Doubt(source or source_lines.current_line(), reason, None)
        if doubt not in self._unknowns:
            self._unknowns.append(doubt)

    def release(self, depth: int) -> list[Assumption]:
        """What is held from this depth on. An exception may have left deeper tests open."""
        held, self.held[depth:] = self.held[depth:], []
        return [assumption for each in held for assumption in each]

    def finish(self) -> None:
        """After the module has run."""
        for assumption in self.release(0):
            self.keep(assumption)
        if self._shape_env is None:
            return
        for recorded in hooks.recorded(self._shape_env, self.domain.spans):
            condition = self.sizes.read(recorded)
            # Only what can be refuted: torch also writes the kept guards in other forms.
            if self.sizes.knows(condition) and self.domain.possible(~condition):
                self.keep(Assumption(condition, ""), tell_torch=False)
        if self._kept:
            hooks.allow_guards(self._shape_env)

    def doubts(self) -> list[Doubt]:
        found = []
        for axis in self.sizes.axes:
            has_one_size = (axis.low or 1) == axis.high
            if type(axis.length) is int and axis.must_vary and not has_one_size:
                words = f"the capture fixed {axis.name} at the example's {axis.length}"
                found.append(Doubt("", words, None))
        for kept in self._kept.values():
            if not kept.is_limit:
                assumption, point = kept.assumption, kept.breaks_at
                words = self._in_words(assumption, point)
                found.append(Doubt(assumption.source, words, point, assumption.condition))
        return found + self._unknowns

    def branches(self) -> list[Assumption]:
        """The assumptions at whose other side the module runs, on a path that was not captured."""
        return [
            kept.assumption
            for kept in self._kept.values()
            if kept.breaks_at is not None and not kept.assumption.required
        ]

    def other_paths(self) -> Expr:
        """The sizes at which the module takes the other side of one of those branches."""
        condition, branches = sympy.false, self.branches()
        for assumption in reversed(self._kept):
            if assumption in branches:
                condition |= ~assumption.condition
            elif assumption.required:
                condition &= assumption.condition
        return condition

    def settle(self, branches: Sequence[Assumption]) -> None:
        """Other captures serve the other sides of these, so they are no doubts any more."""
        for assumption in branches:
            del self._kept[assumption]

    def limits(self) -> list[Expr]:
        """What the module itself needs of the sizes that the user left open."""
        return [kept.assumption.condition for kept in self._kept.values() if kept.is_limit]

    def _in_words(self, assumption: Assumption, point: Point | None) -> str:
        who = "the module needs" if assumption.required else "the capture assumed"
        who = "the export holds only if" if assumption.exported else who
        start = f"{who} {self.sizes.words(assumption.condition)}"
        why = f" ({assumption.why})" if assumption.why else ""
        if point is None:
            return f"{start}, which could not be proved for the declared sizes{why}"
        return f"{start}, which is false at {self.sizes.label(point)}{why}"

    def _is_limit(self, assumption: Assumption) -> bool:
        condition, spans = assumption.condition, self.domain.spans
        axes: dict[Expr, Axis] = {s: self.sizes.axis_of[s] for s in condition.free_symbols}
        if not assumption.required:
            return False
        if all(axis.open for axis in axes.values()):
            return True
        gap = condition.lhs - condition.rhs if condition.func is sympy.Eq else None
        if gap is not None and len(axes) > 1 and gap.is_polynomial():
            # An axis with no name may be another axis, or the sum of others.
            return any(not axis.root and gap.diff(s) in (1, -1) for s, axis in axes.items())
        floors = [s >= spans[s].example for s, axis in axes.items() if axis.low is None]
        return bool(floors) and self.domain.proves(condition, sympy.And(*floors))

    def _sets_a_rank(self) -> bool:
        """Whether a squeeze asks if a length is 1, and not merely about its result's strides."""
        if not self.operator.startswith("squeeze"):
            return False
        nearest = source_lines.callers()[:_NEAREST_FRAMES]
        return not any(_chooses_strides(frame.f_code) for frame in nearest)

    def _proves(self, condition: Expr) -> bool:
        possible = self.domain.possible(~condition)
        if possible is not None:
            return not possible
        if condition in self.domain.given:
            return True
        return self._may_ask_torch(condition) and hooks.torch_proves(
            self._shape_env, to_torch(condition)
        )

    def _may_ask_torch(self, condition: Expr) -> bool:
        """torch takes every size to be 2 or more."""
        return all(self.domain.spans[symbol].low >= 2 for symbol in condition.free_symbols)

    def _hold(self, assumption: Assumption) -> None:
        if self.held and not self.operator:
            self.held[-1].append(assumption)
        else:
            self.keep(assumption)

    def _fact(self, expr: Expr) -> Any:
        """The answer at every size, None if there are both, and NotImplemented to ask torch."""
        question = self.sizes.read(expr) if _is_condition(expr) else None
        if question is None or not self.sizes.knows(question):
            return NotImplemented
        answer = bool(self.domain.at_example(question))
        otherwise = self.domain.possible(~question if answer else question)
        if otherwise is None:
            return NotImplemented if self._may_ask_torch(question) else None
        return None if otherwise else answer

    def _evaluate(
        self,
        expr: Expr,
        hint: Any = None,
        fx_node: Any = None,
        size_oblivious: bool = False,
        fallback_value: bool | None = None,
        **options: Any,
    ) -> Any:
        """Stands in for torch's `evaluate_expr`."""
        question = self.sizes.read(expr)
        if self.decide is not None:
            return sympy.sympify(self.decide(question))
        if not expr.free_symbols or not self.sizes.knows(question):
            asked = expr, hint, fx_node, size_oblivious, fallback_value
            return hooks.ask_torch(self._shape_env, *asked, **options)
        answer = sympy.sympify(self.domain.at_example(question))
        if _is_condition(expr):
            condition = question if answer else ~question
        else:
            condition = sympy.Eq(question, answer)
        # A fallback names the path that is right at any size, except that squeeze sets a rank.
        has_general_path = fallback_value is not None and not self._sets_a_rank()
        if has_general_path and bool(answer) == fallback_value:
            return answer
        if self._proves(condition) or hooks.guards_suppressed(self._shape_env):
            return answer
        if has_general_path and self.general:
            self.went_general = True
            return sympy.sympify(fallback_value)
        nearest = source_lines.callers()[:_NEAREST_FRAMES]
        if self.operator == RETRACING and source_lines.is_checking_guards():
            return answer  # They are kept already, and an `or` in one asks for each of its sides.
        if not answer and (source_lines.layer_line(nearest) or "").strip() == ".contiguous()":
            return answer  # As in attention. The layer then copies, which is right at any size.
        required = _is_required(nearest)
        if required or not self._is_harmless(condition, nearest):
            required = required and not error_handling.may_be_caught()
            line = source_lines.retraced_line if self._is_retracing else source_lines.current_line
            self._hold(Assumption(condition, line(), required))
        return answer

    def _is_harmless(self, condition: Expr, frames: list[FrameType]) -> bool:
        """Inside an operator, strides and a length of 1 pick a kernel, and change no result."""
        if not self.operator or self._sets_a_rank() or source_lines.layer_line(frames) is not None:
            return False
        tensors = (x for x in self.operands if isinstance(x, torch.Tensor))
        strides = {self.sizes.read(stride) for x in tensors for stride in hooks.strides_of(x)}
        if (
            self.operator == "contiguous"
            or (self.operator in VIEW_OR_COPY and _is_asked_from_cpp(frames))
            or any(_chooses_strides(frame.f_code) for frame in frames)
            or any(side.free_symbols and side in strides for side in condition.args)
        ):
            self.relied_on_layout = True
            return True
        if not condition.is_Relational or condition.func is sympy.Eq:
            return False
        factors = (factor for side in condition.args for factor in sympy.Mul.make_args(side))
        longer = sympy.And(*(factor > 1 for factor in factors if factor.free_symbols))
        return self.domain.proves(condition, longer)


class Retracing(TorchFunctionMode):
    """Tells the guards which operator of a program is being traced again."""

    def __init__(self, guards: Guards) -> None:
        super().__init__()
        self._guards = guards

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling() or not hasattr(func, "overloadpacket"):
            return func(*args, **(kwargs or {}))
        with self._guards.inside(operator_name(func), args):
            return func(*args, **(kwargs or {}))


@contextlib.contextmanager
def _collecting_rarely() -> Iterator[None]:
    """Tracing makes millions of small objects, and looking through them takes a tenth of it."""
    before = gc.get_threshold()
    gc.set_threshold(before[0] and max(before[0], _OBJECTS_PER_COLLECTION), *before[1:])
    try:
        yield
    finally:
        gc.set_threshold(*before)


def _chooses_strides(code: CodeType) -> bool:
    return bool(_LAYOUT.search(code.co_name)) and not source_lines.is_users(code.co_filename)


def _is_asked_from_cpp(frames: list[FrameType]) -> bool:
    names = [frame.f_code.co_name for frame in frames]
    return ("guard_bool", "__call__") in itertools.pairwise(names)


def _is_condition(expr: Expr) -> bool:
    return bool(expr.is_Relational or expr.is_Boolean)


def _is_required(frames: list[FrameType]) -> bool:
    for frame in frames:
        code = frame.f_code
        if source_lines.is_users(code.co_filename):
            return error_handling.is_asserted(frame)
        if _CHECK.match(code.co_name):
            return True
    return False
