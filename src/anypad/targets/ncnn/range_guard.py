"""Make an ncnn model refuse inputs of any other shape than its own.

ncnn checks no shape. But a Reshape layer may compute its shape from an expression, and it fails if
that divides by zero. Each input passes through such a layer, whose name records the input's shape.
"""

import re
from collections.abc import Mapping, Sequence
from functools import reduce

NO_BATCH = 233
"""The batch axis of a tensor that has none."""
_LAYER = re.compile(r"(?m)^Reshape +anypad_guard_in(\d+)_([\dx]+) ")
_AXES = {1: "w", 2: "hw", 3: "chw", 4: "cdhw"}
# The layer runs on the CPU and in 32 bits, so that token ids pass unchanged.
_FULL_PRECISION = "31=23"


def guarded(graph: str, shapes: Sequence[Sequence[int]], batch: Mapping[str, int]) -> str:
    """The text of a .param file, with a guard behind each input."""
    magic, counts, *layers = graph.splitlines()
    added = 0
    for number, shape in enumerate(shapes):
        name = f"in{number}"
        sample = [n for axis, n in enumerate(shape) if axis != batch.get(name, NO_BATCH)]
        places = [i for i, layer in enumerate(layers) if layer.split()[:2] == ["Input", name]]
        if not places or len(sample) not in _AXES:
            continue
        checked, label = f"{name}_checked", "x".join(map(str, shape))
        after = places[0] + 1
        layers[after:] = [_reading(layer, name, checked) for layer in layers[after:]]
        options = f'6="{_expression(sample)}" {_FULL_PRECISION}'
        layers.insert(after, f"Reshape anypad_guard_{name}_{label} 1 1 {name} {checked} {options}")
        added += 1
    counts = " ".join(str(int(count) + added) for count in counts.split())
    return "\n".join([magic, counts, *layers, ""])


def stored_shapes(graph: str) -> dict[int, list[int]]:
    """The shape that each guard records, by the number of its input."""
    found = _LAYER.findall(graph)
    return {int(number): [int(n) for n in label.split("x") if n] for number, label in found}


def _expression(shape: Sequence[int]) -> str:
    """The same shape, last axis first, with its first length divided by 1 or else by 0."""
    lengths = dict.fromkeys("whdc", 1) | dict(zip(_AXES[len(shape)], shape, strict=True))
    distances = [f"abs(-(0{axis},{length}))" for axis, length in lengths.items()]
    fault = reduce(lambda left, right: f"+({left},{right})", distances)
    first, *others = reversed(shape)
    return ",".join([f"//({first},max(-(1,{fault}),0))", *map(str, others)])


def _reading(layer: str, old: str, new: str) -> str:
    """A layer is its kind, its name, two counts, its inputs, its outputs and its options."""
    words = layer.split(maxsplit=4)
    *inputs, rest = words[4].split(maxsplit=int(words[2]))
    if old not in inputs:
        return layer
    return " ".join([*words[:4], *(new if name == old else name for name in inputs), rest])
