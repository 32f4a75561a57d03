"""Write the table of targets in docs/convert.md from the registry: `make docs`."""

import re
from pathlib import Path

from anypad.targets import TARGETS

PAGE = Path(__file__).parents[1] / "docs/convert.md"


def table() -> str:
    rows = [
        f"| `{p.name}` | {p.title} | `{(*p.suffixes, '.onnx')[0]}` | `{p.extra}` | {p.runs_on} |\n"
        for p in TARGETS.values()
    ]
    return "".join(["| Target | For | File | Extras | Verified on |\n", "|---" * 5 + "|\n", *rows])


if __name__ == "__main__":
    PAGE.write_text(re.sub(r"\| Target \| For \|(.+\n)+", table(), PAGE.read_text(), count=1))
