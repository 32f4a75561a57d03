"""Draw into docs/leak.svg how padding leaks through two convolutions, and what a mask does."""

from pathlib import Path

import numpy as np

import anypad

PICTURE = Path(__file__).parent.parent / "docs" / "leak.svg"
CELL, ROW, LEFT, TOP, GAP = 36, 48, 130, 40, 36
SAMPLE, BATCH_LENGTH = np.array([1, 2, 3]), 5
DATA, PADDING, WRONG = "#92c5de", "#c8c8c8", "#f4a582"


def layers(length: int, masked: bool) -> list[np.ndarray]:
    """The input, and the results of two convolutions with the kernel [1, 1, 1]."""
    rows = [anypad.pad_to(SAMPLE, length)]
    for _ in range(2):
        rows.append(np.convolve(rows[-1], [1, 1, 1], "same"))
        if masked:
            rows[-1][len(SAMPLE) :] = 0
    return rows


def panel(left: int, title: str, rows: list[np.ndarray]) -> list[str]:
    alone = layers(len(SAMPLE), masked=False)
    parts = [f'<text x="{left + len(rows[0]) * CELL // 2}" y="{TOP - 14}">{title}</text>']
    for depth, row in enumerate(rows):
        right = anypad.pad_to(alone[depth], len(row))
        for place, value in enumerate(row):
            colour = DATA if place < len(SAMPLE) else PADDING
            if value != right[place]:
                colour = WRONG
            x, y = left + place * CELL, TOP + depth * ROW
            parts.append(
                f'<rect x="{x}" y="{y}" width="{CELL}" height="{CELL}" fill="{colour}" '
                f'stroke="white"/><text x="{x + CELL // 2}" y="{y + 23}">{value}</text>'
            )
    return parts


def draw() -> str:
    parts = [
        f'<text x="{LEFT - 14}" y="{TOP + depth * ROW + 23}" text-anchor="end">{name}</text>'
        for depth, name in enumerate(("Input", "First layer", "Second layer"))
    ]
    left = LEFT
    for title, length, masked in (
        ("Alone", len(SAMPLE), False),
        ("Padded with zeros", BATCH_LENGTH, False),
        ("Masked", BATCH_LENGTH, True),
    ):
        parts += panel(left, title, layers(length, masked))
        left += length * CELL + GAP
    size = f'width="{left - GAP + 16}" height="{TOP + 3 * ROW}"'
    style = 'font-family="sans-serif" font-size="15" text-anchor="middle"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>'
    return "\n".join([start, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])


if __name__ == "__main__":
    PICTURE.write_text(draw(), "utf-8")
