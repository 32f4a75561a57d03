"""Draw the five modes into docs/modes.svg. Each cell is coloured by the pad itself."""

from pathlib import Path

import numpy as np

import anypad
from anypad.core.spec import MODES

PICTURE = Path(__file__).parent.parent / "docs" / "modes.svg"
DATA, WIDTH = np.array([1, 2, 3, 4]), 5
COLOURS = ("#c8c8c8", "#f4a582", "#fde391", "#a6dba0", "#92c5de")  # by value
CELL, ROW, LEFT, TOP = 36, 46, 110, 34


def draw() -> str:
    count = len(DATA) + 2 * WIDTH
    size = f'width="{LEFT + count * CELL + 14}" height="{TOP + len(MODES) * ROW + 4}"'
    parts = [f'<rect {size} fill="white"/>']
    for word, cell in (
        ("before", WIDTH / 2),
        ("the data", count / 2),
        ("after", count - WIDTH / 2),
    ):
        parts.append(f'<text x="{LEFT + cell * CELL:g}" y="{TOP - 12}">{word}</text>')
    for row, mode in enumerate(MODES):
        y = TOP + row * ROW
        parts.append(f'<text x="{LEFT - 12}" y="{y + 23}" text-anchor="end">{mode}</text>')
        for place, value in enumerate(anypad.pad(DATA, WIDTH, mode)):
            x, square = LEFT + place * CELL, f'width="{CELL}" height="{CELL}"'
            parts.append(
                f'<rect x="{x}" y="{y}" {square} fill="{COLOURS[value]}" stroke="white"/>'
                f'<text x="{x + CELL // 2}" y="{y + 23}">{value}</text>'
            )
        frame = f'width="{len(DATA) * CELL}" height="{CELL}" fill="none" stroke-width="2"'
        parts.append(f'<rect x="{LEFT + WIDTH * CELL}" y="{y}" {frame} stroke="black"/>')
    style = 'font-family="sans-serif" font-size="15" text-anchor="middle"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>', *parts, "</svg>\n"]
    )


if __name__ == "__main__":
    PICTURE.write_text(draw(), encoding="utf-8")
