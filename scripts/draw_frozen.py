"""Draw into docs/frozen.svg how an export goes wrong at a size that was not its example's."""

from pathlib import Path

import numpy as np

import anypad

PICTURE = Path(__file__).parent.parent / "docs" / "frozen.svg"
CELL, ROW, LEFT, TOP = 36, 84, 250, 16


def row(y: int, title: str, length: int, widths: tuple[int, int]) -> str:
    padded = anypad.pad(np.arange(1, length + 1), widths)
    parts = [f'<text x="{LEFT - 14}" y="{y + 23}" text-anchor="end">{title}</text>']
    for place, value in enumerate(padded):
        x, colour = LEFT + place * CELL, "#92c5de" if value else "#c8c8c8"
        parts.append(
            f'<rect x="{x}" y="{y}" width="{CELL}" height="{CELL}" fill="{colour}" stroke="white"/>'
            f'<text x="{x + CELL // 2}" y="{y + 23}">{value}</text>'
        )
    for turn, start in enumerate(range(0, len(padded) - 2, 2)):
        x, below = LEFT + start * CELL + 4, y + CELL + 4 + 8 * (turn % 2)
        parts.append(
            f'<path d="M{x} {below}v5h{3 * CELL - 8}v-5" fill="none" stroke="black"/>'
            f'<text x="{x + 1.5 * CELL - 4:g}" y="{below + 21}">'
            f"{padded[start : start + 3].sum()}</text>"
        )
    return "\n".join(parts)


def draw() -> str:
    rows = (
        ("Length 6, the example", 6, (0, 1)),
        ("Length 7, in PyTorch", 7, (1, 1)),
        ("Length 7, after a plain export", 7, (0, 1)),
    )
    size = f'width="{LEFT + 9 * CELL + 16}" height="{TOP + len(rows) * ROW}"'
    style = 'font-family="sans-serif" font-size="15" text-anchor="middle"'
    parts = [row(TOP + i * ROW, *each) for i, each in enumerate(rows)]
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>\n<rect {size} fill="white"/>'
    return "\n".join([head, *parts, "</svg>\n"])


if __name__ == "__main__":
    PICTURE.write_text(draw(), encoding="utf-8")
