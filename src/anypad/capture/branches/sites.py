"""The places in a function where a branch could be merged."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

Exit: TypeAlias = Literal["", "return", "continue"]
_Tail: TypeAlias = tuple[Exit, Sequence[ast.stmt]]
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
# These bind names in ways that are not copied back after a merge.
_BINDERS = (
    *(ast.NamedExpr, ast.Import, ast.ImportFrom, ast.Delete, ast.Match),
    *(ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef),
)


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


@dataclass(eq=False)
class Scope:
    """One function's sites."""

    path: str
    owner: str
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
        self._block(body, ("return", ()), shared)

    def _block(self, block: Sequence[ast.stmt], tail: _Tail, shared: set[str]) -> None:
        for i, node in enumerate(block):
            rest: _Tail = tail[0], (*block[i + 1 :], *tail[1])
            if isinstance(node, ast.If) or (isinstance(node, ast.While) and not node.orelse):
                self._add(node, rest, shared)
            if isinstance(node, SCOPES):
                continue
            loop = isinstance(node, ast.For | ast.While)
            for part in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
                for name in ("body", "orelse", "finalbody"):
                    inner: _Tail = ("continue", ()) if loop and name == "body" else ("", ())
                    inner = rest if isinstance(node, ast.If) else inner
                    self._block(getattr(part, name, ()), inner, shared)

    def _add(self, node: ast.If | ast.While, rest: _Tail, shared: set[str]) -> None:
        jumps = set(_jumps([node]))
        exit: Exit = rest[0] if rest[0] in jumps else ""
        code = [node, *rest[1]] if exit else [node]
        if set(_jumps(code)) - {"return", exit} or not can_run_alone(code, _repeatable(node.test)):
            return
        stores = (n for n in own_nodes(code, skip=_COMPREHENSIONS) if isinstance(n, ast.Name))
        assigned = frozenset(name.id for name in stores if isinstance(name.ctx, ast.Store))
        if not assigned & shared:
            kept = frozenset() if exit == "return" else assigned
            self.statements[node] = Site(code, self, node.lineno, exit, kept)
            self.undecided |= kept


def can_run_alone(code: Iterable[ast.AST], allowed: Sequence[ast.AST] = ()) -> bool:
    return not any(isinstance(node, _BINDERS) and node not in allowed for node in own_nodes(code))


def _repeatable(test: ast.expr) -> list[ast.AST]:
    """Each `:=` of a test that gives the same when the test runs a second time."""
    nodes = list(own_nodes([test], skip=_COMPREHENSIONS))
    reads = [n for n in ast.walk(test) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)]
    return [
        node
        for node in nodes
        if isinstance(node, ast.NamedExpr)
        and all(
            (read.lineno, read.col_offset) >= (node.end_lineno, node.end_col_offset)
            for read in reads
            if read.id == node.target.id
        )
    ]


def own_nodes(nodes: Iterable[ast.AST], skip: tuple[type, ...] = ()) -> Iterator[ast.AST]:
    """Every node, but none inside a nested function or class."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, SCOPES + skip):
            pending += ast.iter_child_nodes(node)


def _free_names(scope: ast.AST) -> set[str]:
    nodes = list(ast.walk(scope))
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    arguments = ast.walk(scope.args) if isinstance(scope, ast.FunctionDef | ast.Lambda) else ()
    return names - {node.arg for node in arguments if isinstance(node, ast.arg)}


def _jumps(nodes: Iterable[ast.AST], in_loop: bool = False) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Return):
            yield "return"
        elif isinstance(node, ast.Continue | ast.Break) and not in_loop:
            yield type(node).__name__.lower()
        elif isinstance(node, ast.For | ast.While):
            yield from (*_jumps(node.body, True), *_jumps(node.orelse, in_loop))
        elif not isinstance(node, (ast.expr, *SCOPES)):
            yield from _jumps(ast.iter_child_nodes(node), in_loop)
