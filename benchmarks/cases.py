"""The pads that are timed: common ones from language, audio, vision and simulation."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

TORCH_MODES = {"edge": "replicate", "wrap": "circular"}


@dataclass(frozen=True)
class Case:
    name: str
    shape: tuple[int, ...]
    dtype: str
    mode: str
    padded: dict[int, tuple[int, int]]
    channels_last: bool = False

    @property
    def widths(self) -> tuple[tuple[int, int], ...]:
        return tuple(self.padded.get(axis, (0, 0)) for axis in range(len(self.shape)))

    @property
    def torch_widths(self) -> list[int]:
        """Two for each axis, from the last to the first padded one."""
        return [width for pair in reversed(self.widths[min(self.padded) :]) for width in pair]

    def describe(self) -> str:
        order = " channels-last" if self.channels_last else ""
        return f"{self.mode} by {max(self.torch_widths)}, {self.shape} {self.dtype}{order}"

    @property
    def is_image(self) -> bool:
        """Height, width and colour."""
        return len(self.shape) == 3 and self.shape[2] == 3 and 2 not in self.padded

    def data(self) -> NDArray[Any]:
        return np.random.default_rng(1).integers(0, 100, self.shape, np.uint8).astype(self.dtype)


def around(width: int, *axes: int) -> dict[int, tuple[int, int]]:
    return dict.fromkeys(axes, (width, width))


CASES = {
    case.name: case
    for case in [
        Case("token ids", (37,), "int64", "constant", {0: (0, 27)}),
        Case("patch", (8, 8), "float32", "reflect", around(1, 0, 1)),
        Case("small image", (3, 32, 32), "float32", "reflect", around(4, 1, 2)),
        Case("stft", (1, 480_000), "float32", "reflect", around(200, 1)),
        Case("causal conv", (1, 512, 1000), "float32", "constant", {2: (6, 0)}),
        Case("early conv", (1, 64, 56, 56), "float32", "constant", around(1, 2, 3)),
        Case("late conv", (8, 512, 7, 7), "float32", "edge", around(1, 2, 3)),
        Case("style", (1, 128, 128, 128), "float32", "reflect", around(1, 2, 3)),
        Case("windows", (2, 57, 57, 96), "float16", "constant", {1: (0, 6), 2: (0, 6)}),
        Case("photo", (1080, 1920, 3), "uint8", "reflect", around(16, 0, 1)),
        Case("letterbox", (480, 640, 3), "uint8", "constant", around(80, 0)),
        Case("3-d halo", (128, 128, 128), "float64", "wrap", around(2, 0, 1, 2)),
        Case("points", (200_000, 3), "float32", "constant", {1: (0, 1)}),
        Case("big batch", (32, 64, 112, 112), "float32", "wrap", around(3, 2, 3)),
    ]
}

TRAINING = [
    Case(f"{mode} {shape} {dtype}", shape, dtype, mode, padded)
    for shape, dtype, padded, modes in [
        ((8, 64, 56, 56), "float32", around(1, 2, 3), ("reflect", "edge", "wrap")),
        ((8, 512, 1000), "float32", around(6, 2), ("reflect", "edge", "wrap")),
        ((8, 512, 7, 7), "float32", around(1, 2, 3), ("reflect",)),
        ((8, 64, 56, 56), "float16", around(1, 2, 3), ("reflect",)),
    ]
    for mode in modes
]

GPU_CASES = [
    Case("patch", (1, 3, 32, 32), "float32", "reflect", around(4, 2, 3)),
    Case("small batch", (8, 64, 56, 56), "float32", "constant", around(1, 2, 3)),
    *(
        Case("early conv", (64, 128, 112, 112), "float32", mode, around(1, 2, 3))
        for mode in ("constant", "edge", "reflect", "wrap")
    ),
    Case("early conv", (64, 128, 112, 112), "float16", "constant", around(1, 2, 3)),
    Case("early conv", (64, 128, 112, 112), "float16", "reflect", around(1, 2, 3)),
    Case("early conv", (64, 128, 112, 112), "float16", "constant", around(1, 2, 3), True),
    Case("early conv", (64, 128, 112, 112), "float16", "wrap", around(1, 2, 3), True),
    Case("late conv", (256, 2048, 7, 7), "float32", "edge", around(1, 2, 3)),
    Case("audio", (32, 512, 4000), "float32", "reflect", around(6, 2)),
    Case("audio", (32, 512, 4000), "float32", "edge", around(6, 2)),
    Case("volume", (4, 32, 96, 96, 96), "float32", "wrap", around(1, 2, 3, 4)),
]
