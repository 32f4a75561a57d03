"""The fuzzer's checks of a window operator with its neighbours.

The fixed model must mean what the original does, and a second fix must change nothing. Where the
report is ok, it must be right on the real runtime. Most of a runtime's time goes to starting a
session, so models run side by side in one file, which is halved if it fails to run.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import numpy_helper
from support import runtimes
from support.fuzz_samples import NO_RESULT, NOT_RUN, REPORTED, RIGHT, Sample, Tally

import anypad.onnx
from anypad import PadError
from anypad.onnx_graph import files
from anypad.onnx_graph.frozen import FROZEN
from anypad.onnx_graph.reference.evaluator import Evaluator
from anypad.targets import onnx_backends
from anypad.verify.compare import difference

BACKENDS = onnx_backends()
_SIDE_BY_SIDE = 40
# These are tighter than anypad's own tolerances, since one operator rounds only once.
_FLOAT32_SHARE, _FLOAT16_SHARE = 1e-5, 0.005


@dataclass
class _Run:
    """A fixed model that was called ok, and what it must give."""

    sample: Sample
    model: onnx.ModelProto
    feeds: list
    expected: list


def meanings(sample):
    """The feeds at which the model has a result, and the outputs for each."""
    reference, feeds, expected = Evaluator(files.load(sample.model)), [], []
    for feed in map(sample.feed, sample.shapes):
        try:
            expected.append(reference.run(feed).outputs)
        except PadError:
            continue
        feeds.append(feed)
    return feeds, expected


def check_windows(samples, runs_on):
    """`runs_on` names the targets whose runtimes to use."""
    tally, groups = Tally(), defaultdict(list)
    for sample in samples:
        feeds, expected = meanings(sample)
        if not feeds:
            tally.count(sample, NO_RESULT)
            continue
        try:
            fixed = anypad.onnx.fix(sample.model, sample.target, dims=sample.dims)
            tally.count_report(sample, fixed.report)
            fault = _rewrite_fault(sample, fixed, feeds, expected)
        except Exception as error:
            fault = f"anypad raises {error!r}"
        if fault:
            tally.count_fault(sample, fault)
        elif not fixed.report.ok:
            tally.count(sample, REPORTED)
        elif sample.target not in runs_on:
            tally.count(sample, NOT_RUN)
        else:
            groups[_group_of(sample)].append(_Run(sample, fixed.model, feeds, expected))
    for group in groups.values():
        for start in range(0, len(group), _SIDE_BY_SIDE):
            _run_together(group[start : start + _SIDE_BY_SIDE], tally)
    return tally


def _rewrite_fault(sample, fixed, feeds, expected):
    if not any(finding.fix for finding in fixed.report.findings):
        unchanged = sample.dims or fixed.model == sample.model  # `dims` adds a guard.
        return "" if unchanged else "it changes, though no fix is reported"
    if not _is_valid(fixed.model) and _is_valid(sample.model):
        return "the fixed model does not pass onnx's checker"
    # Explicit `pads` can make the user's own pad in front look frozen, which is only a guess.
    again = anypad.onnx.fix(fixed.model, sample.target, dims=sample.dims, accept=FROZEN)
    if again.model != fixed.model:
        return "it changes again in a second fix"
    if fixed.report.ok and not again.report.ok:
        return "it is called ok by the fix, and not when it is read back"
    is_lone = all(node.op_type != "Pad" for node in sample.model.graph.node)
    if is_lone and anypad.onnx.check(sample.model, sample.target, dims=sample.dims).ok:
        return "it is called ok, and still rewritten"
    reference = Evaluator(files.load(fixed.model))
    for feed, want in zip(feeds, expected, strict=True):
        words = _difference(sample, reference.run(feed).outputs, want, half_precision=False)
        if words:
            return f"once fixed, it means a result that {words}"
    return ""


def _is_valid(model):
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def _quantization_step(model):
    """The distance between the values that the result can take, or 0 if it is not quantized."""
    last = model.graph.node[-1]
    if last.op_type == "QLinearConv":
        return 1
    if last.op_type != "DequantizeLinear":
        return 0
    scale = next(node for node in model.graph.node if node.output[0] == last.input[1])
    return float(numpy_helper.to_array(scale.attribute[0].t))


def _difference(sample, got, want, half_precision):
    step = _quantization_step(sample.model)
    if step and got[0].shape == want[0].shape:
        # A value near a boundary may round to either step.
        near = np.abs(got[0].astype(float) - want[0]) <= 1.1 * step
        return difference(np.where(near, want[0], got[0]), want[0], 0)
    if want[0].dtype.kind != "f":
        return difference(got, want, 0)
    rounds = half_precision or want[0].dtype == np.float16
    return difference(got, want, _FLOAT16_SHARE if rounds else _FLOAT32_SHARE)


def _group_of(sample):
    """A runtime compiles a whole model another way if any of it is dynamic or quantized."""
    model = sample.model
    dynamic = any(axis.dim_param for axis in model.graph.input[0].type.tensor_type.shape.dim)
    quantized = bool(_quantization_step(model))
    return sample.target, model.opset_import[0].version, dynamic, quantized


def _side_by_side(models):
    whole = onnx.ModelProto(ir_version=max(model.ir_version for model in models))
    whole.opset_import.extend(models[0].opset_import)
    whole.graph.name = "side_by_side"
    for number, model in enumerate(models):
        graph = onnx.compose.add_prefix_graph(model.graph, f"m{number}_")
        for value in (*graph.input, *graph.output, *graph.value_info):
            for axis in value.type.tensor_type.shape.dim:
                if axis.dim_param:
                    axis.dim_param = f"m{number}_{axis.dim_param}"
        for part in ("node", "input", "output", "initializer", "value_info"):
            getattr(whole.graph, part).extend(getattr(graph, part))
    return whole


def _run_together(runs, tally):
    backend = BACKENDS[runs[0].sample.target]
    turns = range(max(len(run.feeds) for run in runs))
    feeds = [
        {f"m{number}_x": run.feeds[turn % len(run.feeds)]["x"] for number, run in enumerate(runs)}
        for turn in turns
    ]
    try:
        model = _side_by_side([run.model for run in runs])
        results = runtimes.run_each(backend.runtime, model, feeds)
    except runtimes.RuntimeFailure as failure:
        if len(runs) == 1:
            tally.count_fault(runs[0].sample, f"it is called ok, but fails: {failure}")
        else:
            _run_together(runs[: len(runs) // 2], tally)
            _run_together(runs[len(runs) // 2 :], tally)
        return
    first = 0
    for run in runs:
        own = slice(first, first + len(run.expected[0]))
        first = own.stop
        differences = (
            _difference(run.sample, outputs[own], want, backend.half_precision)
            for outputs, want in zip(results, run.expected, strict=False)
        )
        words = next(filter(None, differences), "")
        if words:
            tally.count_fault(run.sample, f"it is called ok, but gives a result that {words}")
        else:
            tally.count(run.sample, RIGHT)
