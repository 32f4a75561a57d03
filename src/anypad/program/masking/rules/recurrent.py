"""RNNs, GRUs and LSTMs. A forward pass never reads ahead, and a reverse one runs on flipped data.

Nothing is packed, so the lengths stay on the device and every converter can follow.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import sympy
import torch
from torch.nn import functional

from anypad.program.masking import runtime
from anypad.program.masking.builder import Builder
from anypad.program.masking.rules.reshaping import permuted
from anypad.program.masking.rules.slicing import flipped, joined, sliced
from anypad.program.masking.table import rule
from anypad.program.masking.values import Call, Data, Unsupported, Value

_TIME = -2
_SWAPPED = (-2, -3, -1)
_ONE = sympy.Integer(1)


@rule("lstm gru rnn_tanh rnn_relu")
def recurrent(b: Builder, call: Call) -> list[Value]:
    """Inside, each tensor is (rows, time, features), and a state has one step of time."""
    if "batch_sizes" in call.arguments:
        raise Unsupported("its input is packed")
    x = b.compact(call.x if call["batch_first"] else permuted(call.x, _SWAPPED))
    given = call["hx"] if call.name == "lstm" else [call["hx"]]
    x = b.batched(x)
    initial = [b.batched(b.compact(permuted(state, _SWAPPED))) for state in given]
    directions = 2 if call["bidirectional"] else 1
    weights = b.unchanged("params", call["params"])
    count = len(weights) // (call["num_layers"] * directions)
    finals = []
    for layer in range(call["num_layers"]):
        if layer and call["train"] and call["dropout"]:
            x = b.changed(x, functional.dropout(x.data, call["dropout"]))
        outputs = []
        for direction in range(directions):
            place = layer * directions + direction
            states = [sliced(b, state, _TIME, place, _ONE) for state in initial]
            own = weights[place * count : (place + 1) * count]
            source = flipped(b, x, _TIME) if direction else x
            y = _forward(b, call, source, states, own)
            finals.append(_final_states(b, call, source, y, states, own))
            outputs.append(flipped(b, y, _TIME) if direction else y)
        x = joined(b, outputs, -1) if directions > 1 else outputs[0]
    last = [permuted(joined(b, parts, _TIME), _SWAPPED) for parts in zip(*finals, strict=True)]
    return [x if call["batch_first"] else permuted(x, _SWAPPED), *last]


def _forward(b: Builder, call: Call, x: Value, states: Sequence[Value], weights: Any) -> Value:
    """One layer in one direction."""
    rows = [state.data.flatten(0, 1) if state.batched else state.data for state in states]
    first = [state.transpose(0, 1).contiguous() for state in rows]
    settings = (call["has_biases"], 1, 0.0, call["train"], False, True)

    def run(data: Data) -> Data:
        hx = first if call.name == "lstm" else first[0]
        if not b.style.batch:
            return b.emit(call.operator, data, hx, weights, *settings)[0]
        block = b.emit(runtime.in_one_block, weights)
        return b.emit(runtime.uncompiled, call.operator, data, hx, block, *settings)[0]

    return b.changed(x, b.folded(x, 3, run), {-1: b.extent(states[0], -1)})


def _final_states(
    b: Builder, call: Call, x: Value, y: Value, states: Sequence[Value], weights: Any
) -> list[Value]:
    hidden = sliced(b, y, _TIME, b.extent(y, _TIME) - 1, _ONE)
    if call.name != "lstm":
        return [hidden]
    # torch returns the cell only at the batch's end. But the outputs give every step's gates, and
    # the cell is the sum of what each step added, times the forget gates of the steps after it.
    biases = weights[2:4] if call["has_biases"] else (None, None)
    previous = torch.cat([states[0].data, y.data[..., :-1, :]], _TIME)
    gates = functional.linear(x.data, weights[0], biases[0])
    gates = b.emit(runtime.widened, gates + functional.linear(previous, weights[1], biases[1]))
    gates = gates.chunk(4, -1)
    cells = b.changed(y, gates[0], {-1: b.extent(states[1], -1)})
    added = b.fill(replace(cells, data=gates[0].sigmoid() * gates[2].tanh()), [_TIME]).data
    forgets = b.fill(replace(cells, data=functional.logsigmoid(gates[1])), [_TIME]).data
    kept = forgets.flip(_TIME).cumsum(_TIME).flip(_TIME)
    cell = (added * (kept - forgets).exp()).sum(_TIME, keepdim=True)
    cell = cell + states[1].data * kept[..., :1, :].exp()
    return [hidden, b.changed(states[1], cell.type_as(y.data))]
