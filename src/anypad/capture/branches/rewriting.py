"""Rewrite a function so that it calls `runtime` at each test, call, lookup and store.

The new code keeps the file and the lines of the old, and does the same where no size is symbolic.
"""

import __future__

import ast
import copy
import inspect
import warnings
from collections.abc import Sequence
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

from anypad.capture.branches.definitions import codes_in, definition_of
from anypad.capture.branches.sites import SCOPES, Scope, Site, can_run_alone, truth_of
from anypad.capture.error_handling import handler_recovers, needs_all

_ASYNCHRONOUS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_NAME = "anypad_function"
_NEW_OBJECTS = (ast.List, ast.Dict, ast.Set, ast.ListComp, ast.DictComp, ast.SetComp)


def rewritten(function: FunctionType, runtime: ModuleType) -> CodeType | None:
    """The function's rewritten code. None for a coroutine, or if the source cannot be read."""
    code, found = function.__code__, definition_of(function)
    if code.co_flags & _ASYNCHRONOUS or found is None:
        return None
    node = found.node
    body = node.body if isinstance(node.body, list) else [_at(node, ast.Return(node.body))]
    flags = code.co_flags & __future__.annotations.compiler_flag
    scope = Scope(code.co_filename, found.owner, flags)
    scope.read(body)
    rewriter = _Rewriter(scope, runtime, merges=True)
    new = rewriter.compile(node.args, body, code.co_freevars, node.lineno)
    return new.replace(co_name=code.co_name, co_qualname=code.co_qualname)


@lru_cache(maxsize=1024)
def alone(site: Site, names: tuple[str, ...], runtime: ModuleType) -> CodeType:
    """The site as a function of these variables. If it does not return, it gives `runtime.fell`."""
    rewriter = _Rewriter(site.scope, runtime, merges=False)
    body: list[ast.stmt]
    if isinstance(site.code, ast.expr):
        body = [_at(site.code, ast.Return(site.code))]
    elif site.exit == "continue":
        once = ast.Name("anypad_once", ast.Store()), ast.Constant("1")
        body = [_at(site.code[0], ast.For(*once, list(site.code), []))]
    else:
        body = list(site.code)
    ending = [] if site.exit == "return" else [ast.Return(rewriter.hook("fell"))]
    arguments = ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])
    return rewriter.compile(arguments, body, (), site.line, ending)


def _at(place: ast.AST, node: Any) -> Any:
    return ast.copy_location(node, place)


def _decides(node: ast.AST) -> bool:
    """Whether Python takes the truth of an operand to evaluate this."""
    if isinstance(node, ast.Compare):  # of two shapes, say
        return len(node.ops) > 1 or isinstance(node.ops[0], ast.Eq | ast.NotEq | ast.In | ast.NotIn)
    if isinstance(node, ast.Subscript):  # `x[: -extra or None]` has no one bound, but one result
        slices = (part for part in ast.walk(node.slice) if isinstance(part, ast.Slice))
        choices = (isinstance(part.upper, ast.BoolOp | ast.IfExp) for part in slices)
        return isinstance(node.ctx, ast.Load) and any(choices)
    if isinstance(node, ast.Call):
        return isinstance(node.func, ast.Name) and node.func.id in ("any", "all", "bool")
    return isinstance(node, ast.BoolOp) or isinstance(getattr(node, "op", None), ast.Not)


def _tests_number_type(pattern: ast.AST) -> bool:
    """Whether a pattern of a `match` could tell a symbolic size from a plain number."""
    if isinstance(pattern, ast.MatchSingleton):
        return pattern.value is not None
    if not isinstance(pattern, ast.MatchClass):
        return False
    return ast.unparse(pattern.cls).rpartition(".")[2] not in ("Tensor", "str", "tuple", "list")


class _Rewriter(ast.NodeTransformer):
    """Rewrites a syntax tree. It builds new nodes, since the sites keep the old ones."""

    def __init__(self, scope: Scope, runtime: ModuleType, merges: bool) -> None:
        self._scope, self._merges = scope, merges
        self._objects: dict[str, object] = {}
        self._runtime = self._constant(runtime)

    def compile(
        self,
        arguments: ast.arguments,
        body: list[ast.stmt],
        free: Sequence[str],
        line: int,
        ending: Sequence[ast.stmt] = (),
    ) -> CodeType:
        # The outer function is never run. It makes the free variables free.
        owner = f"class {self._scope.owner}:" if self._scope.owner else "if 1:"
        text = f"def outer({', '.join(free)}):\n {owner}\n  def {_NAME}(): pass"
        tree: Any = ast.parse(text)
        function = ast.increment_lineno(tree.body[0].body[0].body[0], line - 3)
        function.args, function.body = arguments, [*self._block(body), *ending]
        with warnings.catch_warnings(action="ignore"):
            tree = ast.fix_missing_locations(tree)
            module = compile(tree, self._scope.path, "exec", self._scope.flags, dont_inherit=True)
        return self._with_objects(next(c for c in codes_in(module) if c.co_name == _NAME))

    def hook(self, name: str, *arguments: ast.expr) -> ast.expr:
        return ast.Call(ast.Attribute(self._runtime(), name, ast.Load()), list(arguments), [])

    def _constant(self, value: object) -> Any:
        """Makes nodes for a string, which is swapped for the object once it is compiled."""
        key = f"\0anypad {len(self._objects)}"
        self._objects[key] = value
        return lambda: ast.Constant(key)

    def _with_objects(self, code: CodeType) -> CodeType:
        def swap(value: Any) -> Any:
            if isinstance(value, CodeType):
                return self._with_objects(value)
            return self._objects.get(value, value) if isinstance(value, str) else value

        return code.replace(co_consts=tuple(map(swap, code.co_consts)))

    def _block(self, block: Sequence[ast.stmt]) -> list[ast.stmt]:
        return self.generic_visit(ast.Module(list(block), [])).body  # type: ignore[no-any-return]

    def generic_visit(self, node: ast.AST) -> Any:
        new = copy.copy(node)
        for name, value in ast.iter_fields(node):
            if isinstance(value, list):
                setattr(new, name, list(value))
        return super().generic_visit(new)

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, SCOPES):  # rewritten when it is called
            return node
        if self._merges and isinstance(node, ast.expr) and _decides(node) and can_run_alone([node]):
            merged = self._merged(self._quietly(node), Site(node, self._scope, node.lineno))
            return _at(node, ast.IfExp(merged, self.hook("result"), self.hook("outcome")))
        new = super().visit(node)
        if isinstance(node, ast.Try | ast.With | ast.Global | ast.Nonlocal):
            return [_at(node, ast.Expr(self.hook("beyond_arms"))), new]
        is_target = isinstance(node, ast.List) and not isinstance(node.ctx, ast.Load)
        if isinstance(node, (*_NEW_OBJECTS, ast.BinOp)) and not is_target:
            return _at(node, self.hook("fresh", new))
        return new

    def _quietly(self, node: ast.expr) -> Any:
        """Rewrite an expression with no merge inside, since the merge around it covers it."""
        before, self._merges = self._merges, False
        new = self.visit(node)
        self._merges = before
        return new

    def _merged(self, value: ast.expr, site: Site) -> ast.expr:
        return self.hook("merged", self.hook("begin"), value, self._constant(site)())

    def _test(self, test: ast.expr, site: Site) -> ast.expr:
        return ast.copy_location(self._merged(truth_of(self._quietly(test)), site), test)

    def _copy_back(self, site: Site) -> list[ast.stmt]:
        steps: list[ast.stmt] = [
            ast.If(self.hook("returned"), [ast.Return(self.hook("result"))], [])
        ]
        for name in sorted(site.assigned):
            key = ast.Constant(name)
            store = ast.Assign([ast.Name(name, ast.Store())], self.hook("variable", key))
            steps.append(ast.If(self.hook("assigned", key), [store], []))
        if site.exit == "continue":
            steps.append(ast.Continue())
        return steps

    def visit_If(self, node: ast.If) -> Any:
        site = self._scope.statements.get(node)
        if not self._merges or site is None:
            return self.generic_visit(node)
        plain = ast.If(self.hook("outcome"), self._block(node.body), self._block(node.orelse))
        return _at(node, ast.If(self._test(node.test, site), self._copy_back(site), [plain]))

    def visit_While(self, node: ast.While) -> Any:
        site = self._scope.statements.get(node)
        if not self._merges or site is None:
            return self.generic_visit(node)
        steps = [
            ast.If(self._test(node.test, site), [*self._copy_back(site), ast.Break()], []),
            ast.If(self.hook("outcome"), self._block(node.body), [ast.Break()]),
        ]
        return _at(node, ast.While(ast.Constant(True), list(steps), []))

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        if not self._merges or not can_run_alone([node]):
            return self.generic_visit(node)
        plain = ast.IfExp(self.hook("outcome"), self.visit(node.body), self.visit(node.orelse))
        test = self._test(node.test, Site(node, self._scope, node.lineno))
        return _at(node, ast.IfExp(test, self.hook("result"), plain))

    def visit_Assert(self, node: ast.Assert) -> Any:
        visit = self._quietly if needs_all(node.test) else self.visit
        return _at(node, ast.Assert(visit(node.test), node.msg))

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> Any:
        new = self.generic_visit(node)
        if handler_recovers(node):
            new.body.insert(0, _at(node, ast.Expr(self.hook("caught"))))
        return new

    def visit_Match(self, node: ast.Match) -> Any:
        new = self.generic_visit(node)
        patterns = (part for case in node.cases for part in ast.walk(case.pattern))
        if any(map(_tests_number_type, patterns)):
            new.subject = _at(node.subject, self.hook("subject", new.subject))
        return new

    def visit_match_case(self, node: ast.match_case) -> Any:
        return ast.match_case(
            node.pattern, node.guard and self.visit(node.guard), self._block(node.body)
        )

    def visit_Call(self, node: ast.Call) -> Any:
        new = self.generic_visit(node)
        new.func = _at(node.func, self.hook("call", new.func))
        return new

    def visit_Compare(self, node: ast.Compare) -> Any:
        new = self.generic_visit(node)
        if len(node.ops) > 1:
            return new
        if isinstance(node.ops[0], ast.In | ast.NotIn):
            new.comparators = [self.hook("lookup", *new.comparators)]
        elif isinstance(node.ops[0], ast.Is | ast.IsNot):
            same = _at(node, self.hook("identical", new.left, *new.comparators))
            new = same if isinstance(node.ops[0], ast.Is) else ast.UnaryOp(ast.Not(), same)
        return _at(node, new)

    def visit_Name(self, node: ast.Name) -> Any:
        undecided = node.id in self._scope.undecided and isinstance(node.ctx, ast.Load)
        return _at(node, self.hook("use", node)) if undecided else node

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        new = self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            new.value = self.hook("storing", new.value, ast.Constant(node.attr))
        return new

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        new = self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            new.value = self.hook("changing", new.value)
        if not isinstance(node.slice, ast.Slice):
            new.value = self.hook("lookup", new.value)
        return new

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        new = self.generic_visit(node)
        new.annotation = node.annotation
        return new

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        new = self.generic_visit(node)
        if not isinstance(node.target, ast.Name):
            # `self.widths += [1]` changes the list itself, which only the arm needs to know.
            old = copy.copy(node.target)
            old.ctx = ast.Load()
            note = ast.Expr(self.hook("updating", self._quietly(old)))
            return [_at(node, ast.If(self.hook("in_arm"), [note], [])), new]
        value = self.hook("updating", self.visit(_at(node, ast.Name(node.target.id, ast.Load()))))
        return [_at(node, ast.Assign([node.target], value)), new]
