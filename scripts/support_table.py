"""Write the tables of docs/onnx-support.md from the targets' rules: `make docs`."""

import re
import sys
from pathlib import Path

import anypad.onnx
from anypad.lowering.report import Status
from anypad.targets import onnx_backends

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "onnx-support.md"
BACKENDS = onnx_backends()
WORDS = {Status.WRONG: "**wrong**", Status.CONDITIONAL: "may fail"}
FAMILIES = {"Conv": "Convolutions", "ConvTranspose": "Transposed", "MaxPool": "Pools"}


def markdown(heads, rows):
    lines = [heads, ["---"] * len(heads), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def cell(model, target):
    (before,) = anypad.onnx.check(model, target).findings
    words = WORDS.get(before.status, before.status.value)
    return words if anypad.onnx.fix(model, target).report.ok else f"{words} †"


def support_table(heading, kinds):
    names = [name if backend.runtime else f"{name} (docs)" for name, backend in BACKENDS.items()]
    rows = [[kind, *(cell(case.model, name) for name in BACKENDS)] for kind, case in kinds.items()]
    columns = list(zip(*rows, strict=True))[1:]
    alone = [str(column.count("runs")) for column in columns]
    fixed = [str(sum("†" not in text for text in column)) for column in columns]
    rows += [[f"**Right alone, of {len(kinds)}**", *alone], ["**Right after `fix`**", *fixed]]
    return markdown([heading, *names], rows)


def bounds(extent):
    if extent is None:
        return "none"
    return f"{extent.kernel}, {extent.stride}, {extent.reach}"


def measured_table():
    rows = [
        [f"`{name}`: {family}", *(bounds(backend.measured.extent(op, rank)) for rank in (1, 2, 3))]
        for name, backend in BACKENDS.items()
        if backend.measured is not None
        for op, family in FAMILIES.items()
    ]
    return markdown(["Largest kernel, stride, span", "1-D", "2-D", "3-D"], rows)


def page(pads, windows):
    bases = "".join(f"- `{name}`: {backend.basis}.\n" for name, backend in BACKENDS.items())
    tables = support_table("Pad", pads), support_table("Window operator", windows), bases
    text = PAGE.read_text("utf-8")
    for mark, new in (("table", "\n".join(tables)), ("measured", measured_table())):
        marked = rf"(?s)(?<=<!-- {mark} -->\n).*?(?=<!-- end -->)"
        text = re.sub(marked, lambda _, new=new: new, text)
    return text


if __name__ == "__main__":
    sys.path.insert(0, str(ROOT / "tests"))
    from support.pad_kinds import KINDS
    from support.window_kinds import WINDOW_KINDS

    PAGE.write_text(page(KINDS, WINDOW_KINDS), "utf-8")
