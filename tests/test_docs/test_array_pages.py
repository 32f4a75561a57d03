"""The examples of the manual's pages on arrays. A comment after an expression states its result."""

import ast
import builtins
import re
import runpy
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

import anypad
from anypad.cli import app

ROOT = Path(__file__).parent.parent.parent


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    found = re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    assert found
    return found


@pytest.mark.parametrize("page", ["arrays.md", "frameworks.md", "semantics.md"])
def test_each_example_gives_what_it_says(page):
    names = {"__name__": "example"}
    for block in blocks(page, "python"):
        for statement in ast.parse(block).body:
            code = ast.unparse(statement)
            said = block.splitlines()[statement.end_lineno - 1].partition("  # ")[2]
            if not isinstance(statement, ast.Expr):
                exec(code, names)
            elif said.startswith("raises "):
                with pytest.raises((vars(builtins) | vars(anypad))[said.split()[1]]):
                    exec(code, names)
            else:
                got = eval(code, names)
                got = got.tolist() if hasattr(got, "tolist") else got
                assert got == ast.literal_eval(said), code


def test_the_command_prints_what_is_shown():
    (block,) = blocks("frameworks.md", "console")
    command, shown = block.split("\n", 1)
    printed = CliRunner().invoke(app, shlex.split(command)[2:]).output
    assert printed.split() == shown.split()


def test_the_picture_of_the_modes_is_up_to_date():
    script = runpy.run_path(str(ROOT / "scripts" / "draw_modes.py"))
    assert script["PICTURE"].read_text(encoding="utf-8") == script["draw"]()
