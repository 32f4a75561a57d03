"""Write the support tables of docs/onnx-support.md from the targets' capabilities."""

import re
import sys
from pathlib import Path

import anypad.onnx
from anypad.lowering.report import Status
from anypad.targets import onnx_backends

TARGETS = onnx_backends()
ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "onnx-support.md"
WORDS = {Status.WRONG: "**wrong**", Status.CONDITIONAL: "may fail"}


def cell(model, target):
    (before,) = anypad.onnx.check(model, target).findings
    mended = not anypad.onnx.fix(model, target).report.ok
    return WORDS.get(before.status, before.status.value) + " †" * mended


def table(heading, kinds):
    names = [name if backend.runtime else f"{name} (docs)" for name, backend in TARGETS.items()]
    rows = [[kind, *(cell(case.model, name) for name in TARGETS)] for kind, case in kinds.items()]
    columns = list(zip(*rows, strict=True))[1:]
    alone = [str(column.count("runs")) for column in columns]
    fixed = [str(sum("†" not in text for text in column)) for column in columns]
    rows += [[f"**Right alone, of {len(kinds)}**", *alone], ["**Right after `fix`**", *fixed]]
    rows[:0] = [[heading, *names], ["---"] * (len(names) + 1)]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def page(pads, windows):
    bases = "".join(f"- `{name}`: {backend.basis}.\n" for name, backend in TARGETS.items())
    text = "\n".join((table("Pad", pads), table("Window operator", windows), bases))
    marked = r"(?s)(?<=<!-- table -->\n).*(?=<!-- end -->)"
    return re.sub(marked, lambda _: text, PAGE.read_text("utf-8"))


if __name__ == "__main__":
    sys.path.insert(0, str(ROOT / "tests"))
    from support.pad_kinds import KINDS
    from support.window_kinds import WINDOW_KINDS

    PAGE.write_text(page(KINDS, WINDOW_KINDS), "utf-8")
