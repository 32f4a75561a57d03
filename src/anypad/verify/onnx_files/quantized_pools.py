"""Run an average pool of quantized data alone, as a target does: on the integers."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from anypad.onnx_graph.reference.graphs import kind


def zero_point_of(node: NodeProto, maker: Callable[[str], Any]) -> NDArray[Any] | None:
    """The zero point of an average of dequantized data, or None for any other node.

    `maker` gives the node or the tensor behind a name.
    """
    source = maker(node.input[0]) if kind(node) == "AveragePool" else None
    if not isinstance(source, NodeProto) or kind(source) != "DequantizeLinear":
        return None
    stored = maker(source.input[2]) if source.input[2:] and source.input[2] else None
    if isinstance(stored, NodeProto) and kind(stored) == "Constant":
        stored = stored.attribute[0].t
    if not isinstance(stored, TensorProto) or stored.external_data:
        return None
    array = numpy_helper.to_array(stored)
    return array.reshape(()) if array.size == 1 and array.dtype in (np.int8, np.uint8) else None


def made_up(like: NDArray[Any], zero_point: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
    """Whole steps, all far to one side of zero: a wrong border then shows beside the rounding."""
    has_room_above = int(zero_point) + 127 <= np.iinfo(zero_point.dtype).max
    return (rng.integers(64, 128, like.shape) * (1 if has_room_above else -1)).astype(like.dtype)


def enclose(graph: GraphProto, data: str, zero_point: NDArray[Any]) -> None:
    """Quantize the graph's data and its result, in steps of 1."""
    (result,), operands = graph.output, [f"{data}/step", f"{data}/zero"]
    graph.initializer.extend(
        map(numpy_helper.from_array, (np.ones((), "f4"), zero_point), operands)
    )

    def there_and_back(name: str) -> list[NodeProto]:
        return [
            helper.make_node("QuantizeLinear", [name, *operands], [f"{name}/integers"]),
            helper.make_node("DequantizeLinear", [f"{name}/integers", *operands], [f"{name}/back"]),
        ]

    for node in graph.node:
        node.input[:] = [f"{name}/back" if name == data else name for name in node.input]
    nodes = [*there_and_back(data), *graph.node, *there_and_back(result.name)]
    graph.CopyFrom(GraphProto(name=graph.name, node=nodes, initializer=graph.initializer))
    graph.output.add(name=nodes[-1].output[0])
