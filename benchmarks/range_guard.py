"""What the guard of the range costs a small, fast network: `make bench-guard`.

MobileNetV2 has random weights here, which run as fast as trained ones. Each runtime has one thread.
"""

import logging
import warnings

import numpy as np
import onnx
import torch
from transformers import MobileNetV2Config, MobileNetV2ForImageClassification

import anypad
import anypad.onnx
from anypad.onnx_graph import range_guard
from benchmarks.models import session
from benchmarks.timing import race

FEED = {"pixel_values": np.ones((1, 3, 224, 224), np.float32)}


def on_onnxruntime(model):
    run = session(model).run
    return lambda: run(None, FEED)


def on_openvino(model):
    import openvino

    core, options = openvino.Core(), {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    compiled = core.compile_model(core.read_model(model.SerializeToString()), "CPU", options)
    return lambda: compiled(FEED, share_inputs=True)


def converted():
    network = MobileNetV2ForImageClassification(MobileNetV2Config()).eval()
    sizes = {axis: torch.export.Dim(name, min=96, max=640) for axis, name in ((2, "h"), (3, "w"))}
    example = (torch.randn(1, 3, 224, 256),)
    options = {"dynamic_shapes": (sizes,), "verify": False}
    return anypad.convert(network, example, "onnxruntime", **options).model


def guard_alone(model):
    """The guard's own nodes, with one element of what they pass on as the output."""
    nodes = [node for node in model.graph.node if node.output[0].startswith("anypad_guard")]
    first = onnx.helper.make_tensor("first", onnx.TensorProto.INT64, [1, 4], [0] * 4)
    nodes.append(onnx.helper.make_node("GatherND", [nodes[-1].output[0], "first"], ["y"]))
    output = onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [1])
    graph = onnx.helper.make_graph(nodes, "guard", model.graph.input, [output], [first])
    return onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=10)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore", FutureWarning)
    first = converted()
    print("| Runtime | The guard alone | The model with it | A second copy without it |")
    print("|---|---|---|---|")
    for target, load in (("onnxruntime", on_onnxruntime), ("openvino", on_openvino)):
        model = anypad.onnx.fix(first, target).model
        models = {"with": model, "without": range_guard.removed(model), "alone": guard_alone(model)}
        models["copy"] = models["without"]  # It shows the noise.
        times = race({name: load(each) for name, each in models.items()}, rounds=300)
        shares = (f"{times[name] / times['without']:.2%}" for name in ("alone", "with", "copy"))
        print(f"| {target} | {' | '.join(shares)} |")
