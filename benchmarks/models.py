"""The figures for real ONNX files in docs/results.md. Downloads one Piper voice (64 MB)."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from support import encodec
from support.graphs import Graph

import anypad.onnx


def session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def seconds(call, *arguments, **options):
    start = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - start


def encodec_time():
    model = encodec.export(encodec.encoder())
    feed = {"x": np.random.default_rng(0).standard_normal((1, 1, 24001), np.float32)}
    for target in ("onnxruntime", "tvm"):
        fixed = anypad.onnx.fix(model, target).model
        pair = session(model), session(fixed)
        rounds = [[seconds(each.run, None, feed) for each in pair] for _ in range(60)]
        ratio = statistics.median(after / before for before, after in rounds)
        print(
            f"EnCodec fixed for {target}: {len(model.graph.node)} -> {len(fixed.graph.node)} "
            f"nodes, {ratio:.2f}x the original's time on ONNX Runtime"
        )


def piper():
    path = hf_hub_download(
        "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    )
    model = onnx.load(path)
    ids = np.random.default_rng(0).integers(1, 100, (1, 40))
    feed = {"input": ids, "input_lengths": np.array([40]), "scales": np.float32([0, 1, 0])}
    (want,) = session(model).run(None, feed)
    for target in ("onnxruntime", "openvino", "tvm"):
        fixed = anypad.onnx.fix(model, target).model
        (got,) = session(fixed).run(None, feed)
        print(
            f"Piper fixed for {target}: {len(model.graph.node)} -> {len(fixed.graph.node)} nodes, "
            f"audio on ONNX Runtime differs by {np.abs(got - want).max():g}"
        )
    print(f"Piper checked for all targets in {command_time('check', path):.1f} s")


def command_time(*arguments):
    command = [sys.executable, "-m", "anypad", *map(str, arguments)]
    return min(seconds(subprocess.run, command, stdout=subprocess.DEVNULL) for _ in range(3))


def chain(nodes):
    """Reflect pads to a multiple, each before a strided convolution: one pad in 12 nodes."""
    g = Graph()
    y, weights = g.input("x", np.float32, [1, 1, "n"]), g.stored(np.ones((1, 1, 2), np.float32))
    while len(g.nodes) < nodes:
        extra = g.op("Mod", g.op("Neg", g.length(y, 2)), 2)
        pads = g.op("Concat", [0, 0, 2, 0, 0], g.row(extra), axis=0)
        y = g.op("Conv", g.op("Pad", y, pads, mode="reflect"), weights, strides=[2])
    return g.model(y, np.float32, 3)


def growth():
    with tempfile.TemporaryDirectory() as folder:
        for nodes in (6_000, 60_000):
            path = Path(folder, "chain.onnx")
            onnx.save(chain(nodes), path)
            check, fix = (
                seconds(call, path, "tvm") for call in (anypad.onnx.check, anypad.onnx.fix)
            )
            print(f"{nodes} nodes: check {check:.1f} s, fix {fix:.1f} s")


if __name__ == "__main__":
    encodec_time()
    piper()
    growth()
