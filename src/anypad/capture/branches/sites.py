"""Find the places in a function where a branch could be merged."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

Exit: TypeAlias = Literal["", "return", "continue"]
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
# These bind names in ways that are not copied back after a merge, or leave the function.
_CANNOT_RUN_ALONE = (
    ast.NamedExpr,
    ast.Import,
    ast.ImportFrom,
    ast.Delete,
    ast.Match,
    ast.FunctionDef,
    ast.AsyncFunctionDef,
    ast.ClassDef,
    ast.Yield,
    ast.YieldFrom,
)


class _Rest(NamedTuple):
    """The statements that follow one, up to the end of its function or of its loop's body."""

    exit: Exit
    statements: Sequence[ast.stmt] = ()


@dataclass(frozen=True, eq=False)
class Site:
    """Code that can run again on its own: an expression, or a statement with what must follow."""

    code: ast.expr | Sequence[ast.stmt]
    scope: "Scope"
    line: int
    exit: Exit = ""
    """Where the code leads if it is not to the next statement."""
    assigned: frozenset[str] = frozenset()

    @property
    def source(self) -> str:
        return f"{self.scope.path}:{self.line}"

    @cached_property
    def test(self) -> "Site | None":
        """The truth of an `if`'s or a `while`'s test, as a site of its own."""
        node = self.code if isinstance(self.code, ast.expr) else self.code[0]
        if not isinstance(node, ast.If | ast.While | ast.IfExp):
            return None
        return Site(truth_of(node.test), self.scope, self.line)


@dataclass(eq=False)
class Scope:
    """One function's sites."""

    path: str
    owner: str
    """The class whose private names the function uses, if any."""
    flags: int
    statements: dict[ast.AST, Site] = field(default_factory=dict)
    undecided: set[str] = field(default_factory=set)
    """The variables that a merge may leave with one value for each arm."""

    def read(self, body: Sequence[ast.stmt]) -> None:
        # Another scope would not see what an arm assigns while it runs on its own.
        shared: set[str] = set()
        for node in own_nodes(body):
            if isinstance(node, SCOPES):
                shared |= _free_names(node)
            elif isinstance(node, ast.Global | ast.Nonlocal):
                shared.update(node.names)
        self._read_block(body, _Rest("return"), shared)

    def _read_block(self, block: Sequence[ast.stmt], after: _Rest, shared: set[str]) -> None:
        for i, node in enumerate(block):
            rest = _Rest(after.exit, (*block[i + 1 :], *after.statements))
            if isinstance(node, ast.If) or (isinstance(node, ast.While) and not node.orelse):
                self._add(node, rest, shared)
            if isinstance(node, SCOPES):
                continue
            for part in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
                for name in ("body", "orelse", "finalbody"):
                    inner = _Rest("")
                    if isinstance(node, ast.If):
                        inner = rest
                    elif isinstance(node, ast.For | ast.While) and name == "body":
                        inner = _Rest("continue")
                    self._read_block(getattr(part, name, ()), inner, shared)

    def _add(self, node: ast.If | ast.While, rest: _Rest, shared: set[str]) -> None:
        # An arm that leaves early is merged with what the other arms go on to do.
        exit: Exit = rest.exit if rest.exit in set(_jumps([node])) else ""
        code = [node, *rest.statements] if exit else [node]
        if set(_jumps(code)) - {"return", exit} or not can_run_alone(code, _repeatable(node.test)):
            return
        assigned = frozenset(
            name.id
            for name in own_nodes(code, skip=_COMPREHENSIONS)
            if isinstance(name, ast.Name) and isinstance(name.ctx, ast.Store)
        )
        if not assigned & shared:
            kept = frozenset() if exit == "return" else assigned
            self.statements[node] = Site(code, self, node.lineno, exit, kept)
            self.undecided |= kept


def truth_of(test: ast.expr) -> ast.expr:
    return ast.copy_location(ast.IfExp(test, ast.Constant(True), ast.Constant(False)), test)


def can_run_alone(code: Iterable[ast.AST], allowed: Sequence[ast.AST] = ()) -> bool:
    blocking = (node for node in own_nodes(code) if isinstance(node, _CANNOT_RUN_ALONE))
    return all(node in allowed for node in blocking)


def _repeatable(test: ast.expr) -> list[ast.AST]:
    """Each `:=` of a test that gives the same when the test runs a second time."""
    reads = [n for n in ast.walk(test) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)]
    found: list[ast.AST] = []
    for node in own_nodes([test], skip=_COMPREHENSIONS):
        if isinstance(node, ast.NamedExpr):
            end = node.end_lineno, node.end_col_offset
            starts = ((read.lineno, read.col_offset) for read in reads if read.id == node.target.id)
            if all(start >= end for start in starts):
                found.append(node)
    return found


def own_nodes(nodes: Iterable[ast.AST], skip: tuple[type, ...] = ()) -> Iterator[ast.AST]:
    """Every node, but none inside a nested function or class."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, SCOPES + skip):
            pending += ast.iter_child_nodes(node)


def _free_names(scope: ast.AST) -> set[str]:
    names = {node.id for node in ast.walk(scope) if isinstance(node, ast.Name)}
    arguments = ast.walk(scope.args) if isinstance(scope, ast.FunctionDef | ast.Lambda) else ()
    return names - {node.arg for node in arguments if isinstance(node, ast.arg)}


def _jumps(nodes: Iterable[ast.AST], in_loop: bool = False) -> Iterator[str]:
    """Each `return`, `continue` and `break` that leaves these statements."""
    for node in nodes:
        if isinstance(node, ast.Return):
            yield "return"
        elif isinstance(node, ast.Continue | ast.Break) and not in_loop:
            yield type(node).__name__.lower()
        elif isinstance(node, ast.For | ast.While):
            yield from _jumps(node.body, in_loop=True)
            yield from _jumps(node.orelse, in_loop)
        elif not isinstance(node, (ast.expr, *SCOPES)):
            yield from _jumps(ast.iter_child_nodes(node), in_loop)
