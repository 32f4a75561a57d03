"""A differential fuzzer: `make fuzz GRAPHS=20000 SEED=0`.

For each random graph, every length and width that the analysis states is held against a run, and
the fixed model must mean what the original does. Where the report is ok, the fixed model must also
be right on the target's real runtime, with its size free and pinned. One seed in three also draws a
convolution or a pool that stands alone, so that a failure can be no other operator's.
"""

import gc
import itertools
import time
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import onnx
import onnxruntime
from support import runtimes
from support.random_graphs import random_graph
from support.random_windows import random_window

import anypad.onnx
from anypad import PadError
from anypad.onnx_graph import files, protos, sparse
from anypad.onnx_graph.analysis.facts import Dimension
from anypad.onnx_graph.analysis.ranges import parse_ranges
from anypad.onnx_graph.frozen import FROZEN
from anypad.onnx_graph.reader import read_pads
from anypad.onnx_graph.reference import graphs
from anypad.onnx_graph.reference.evaluator import Evaluator
from anypad.sizes.symbols import bounds, substitute, unknowns
from anypad.targets import onnx_backends
from anypad.verify.compare import difference
from anypad.verify.tolerance import FLOAT, HALF
from anypad.verify.worker import Failure

TARGETS = onnx_backends()
# One graph in so many runs on each of the slower runtimes. Primes, so that each meets every step.
EVERY = {"tvm": 499, "ort-qnn": 101, "openvino": 53}
_WINDOW_SHARE = 1e-5
_CUBE_FITS = 1e12


@dataclass
class Tally:
    counts: Counter = field(default_factory=Counter)
    operators: set = field(default_factory=set)
    """Those with an output whose stated lengths were held against a run."""
    faults: list = field(default_factory=list)

    def add(self, other):
        self.counts += other.counts
        self.operators |= other.operators
        self.faults += other.faults


def fuzz(seeds, every=EVERY):
    """In a worker, because ONNX Runtime aborts on some of the graphs."""
    total, left = Tally(), list(seeds)
    while left:
        blameless = True
        for event in runtimes.worker("fuzz").stream(_events, list(left), every):
            if event is None:
                blameless = False
                continue
            if isinstance(event, Failure):
                event = Tally(
                    Counter(["graphs"]),
                    faults=[f"seed {left[0]}: {event.message}"]
                    * (not (blameless and event.crashed)),
                )
            total.add(event)
            del left[0]
            blameless = True
    return total


def _events(seeds, every):
    """For each seed, None once its original has run, and then its tally."""
    gc.set_threshold(100_000)  # The default scans the live graphs again and again.
    for seed in seeds:
        slow = [target for target, period in every.items() if seed % period == 0]
        others = ["onnxruntime", "onnxruntime", *TARGETS]
        target = (slow or [others[seed // 7 % len(others)]])[0]
        drawn, tally = random_graph(seed), Tally(Counter(["graphs"]))
        whole, real = graphs.inlined(files.load(drawn.model)), bool(slow) or target == "onnxruntime"
        runs = _meanings(whole, drawn, watch=True)
        yield None
        found = window_faults(seed, target, real, tally) if slow or seed % 3 == 0 else ()
        if runs:
            tally.counts["graphs that run"] += 1
            found = itertools.chain(_faults(drawn, whole, runs, target, real, tally), found)
        tally.faults = [f"seed {seed}, {target}: {fault}" for fault in itertools.islice(found, 1)]
        yield tally


def window_faults(seed, target, real, tally):
    drawn = random_window(seed, dynamic=not TARGETS[target].fixed_sizes)
    if not drawn.feeds:
        return
    fixed = anypad.onnx.fix(drawn.model, target, dims=drawn.dims)
    name, results = f"a lone {drawn.node.op_type}", []
    if fixed.model != drawn.model:
        tally.counts["lone windows rewritten"] += 1
        onnx.checker.check_model(fixed.model, full_check=True)
        if anypad.onnx.fix(fixed.model, target, dims=drawn.dims).model != fixed.model:
            yield f"{name} changes again in a second fix"
        if anypad.onnx.check(drawn.model, target, dims=drawn.dims).ok:
            yield f"{name} is called ok, and still rewritten"
        reference = Evaluator(files.load(fixed.model))
        results = [("means", reference.run(feed).outputs) for feed in drawn.feeds]
    if real and fixed.report.ok:
        tally.counts[f"{target}: lone windows run"] += 1
        try:
            results += [("gives", outputs) for outputs in _run(target, fixed.model, drawn.feeds)]
        except Exception as error:
            yield f"{name} is called ok, but fails: {error}"
    for (verb, got), want in zip(results, itertools.cycle(drawn.expected)):
        rounds = verb == "gives" and TARGETS[target].half_precision
        if words := difference(got, want, HALF if rounds else _WINDOW_SHARE):
            yield f"{name}, once fixed, {verb} a result that {words}"


def _faults(drawn, whole, runs, target, real, tally):
    model = sparse.to_ir(whole.proto)
    try:
        facts = read_pads(model, None, parse_ranges(drawn.dims, model.graph))[1]
        fixed = anypad.onnx.fix(drawn.model, target, dims=drawn.dims, accept=FROZEN)
    except PadError as error:
        yield f"refused: {error}"
        return
    for size, values in runs.items():
        yield from (f"{fault} at n={size}" for fault in _false_facts(model, facts, values, tally))
    output = drawn.model.graph.output[0].name
    wanted = {size: values[output] for size, values in runs.items()}
    changed = fixed.model != drawn.model
    if changed:
        tally.counts["rewritten"] += 1
        after = _meanings(graphs.inlined(files.load(fixed.model)), drawn)
        for size, want in wanted.items():
            if words := difference(after[size][output], want, FLOAT) if size in after else "fails":
                yield f"the fixed model {words} at n={size}"
    if not real or not fixed.report.ok:
        return
    if any(np.abs(y).max(initial=0) > _CUBE_FITS for y in wanted.values()):
        return  # The reference of an LpPool sums in float64, and a runtime in float32.
    models = [fixed.model]
    if changed and anypad.onnx.check(drawn.model, target, dims=drawn.dims, accept=FROZEN).ok:
        models.append(drawn.model)
    for each in models:
        if words := _on_runtime(target, each, drawn, wanted):
            if _fails_without_pads(target, drawn, whole, runs):
                tally.counts[f"{target}: another operator fails"] += 1
            else:
                yield f"called ok, but {words}"
            return
    tally.counts[f"{target}: right"] += 1


def _meanings(model, drawn, watch=False):
    """For each size at which the model runs, its values by name."""
    graph, place = model.proto.graph, graphs.Place((), "")
    names = ["x", *(name for node in graph.node for name in node.output)]
    reference = Evaluator(model, {place: names if watch else [graph.output[0].name]})
    found = {}
    for size in drawn.sizes:
        try:
            found[size] = reference.run(drawn.feed(size)).seen[place][0]
        except Exception:
            continue
    # What ONNX Runtime has no kernel for runs on onnx's evaluator, which is no runtime.
    return {} if reference.used_the_evaluator else found


def _false_facts(model, facts, values, tally):
    known = {}
    for symbol, origin in facts.origins.items():
        if (array := values.get(origin.value.name)) is None:
            continue
        if not isinstance(origin, Dimension):
            known[symbol] = int(array.flat[origin.index])
        elif origin.axis < array.ndim:
            known[symbol] = (array.shape[origin.axis] - origin.offset) // origin.scale
    for symbol, value in known.items():
        low, high = bounds(symbol)
        if not low <= value <= high:
            yield f"{_maker(facts.origins[symbol].value)} gives {value}, outside {low} to {high}"

    def differs(size, real):
        return unknowns(size) <= known.keys() and substitute(size, known) != real

    for symbol, size in facts.definitions.items():
        if symbol in known and differs(size, known[symbol]):
            yield f"{_maker(facts.origins[symbol].value)} gives {known[symbol]}, not {size}"
    for value in (value for node in model.graph for value in node.outputs):
        fact, array = facts[value], values[value.name]
        if fact.shape is None or (fact.constant is not None and not fact.folded):
            continue
        tally.operators.add(value.producer().op_type)
        if len(fact.shape) != array.ndim or any(map(differs, fact.shape, array.shape)):
            yield f"{_maker(value)} has the shape {array.shape}, not {fact.shape}"
        followed = fact.content is not None and array.dtype.kind == "i"
        if followed and any(map(differs, fact.content.ravel().tolist(), array.ravel().tolist())):
            yield f"{_maker(value)} is {array}, not {fact.content}"


def _maker(value):
    return f"{value.producer().op_type if value.producer() else 'the input'} {value.name}"


def _on_runtime(target, model, drawn, wanted):
    """The first fault of the model on the target, with its size free and then pinned."""
    free, last = files.load(model), min(wanted, key=lambda size: (size % 4, -size))
    attempts = [(free, list(wanted))] * (not TARGETS[target].fixed_sizes)
    if "n" in str(model.graph.input[0].type.tensor_type.shape.dim[2].dim_param) or not attempts:
        attempts.append((graphs.pinned(free, {"n": last}), [last]))
    for loaded, sizes in attempts:
        try:
            results = _run(target, loaded.proto, [drawn.feed(size) for size in sizes])
        except Exception as error:
            if loaded is not free and not _is_valid(
                graphs.pinned(files.load(drawn.model), {"n": last})
            ):
                continue
            return f"it fails: {error}"
        for size, (got, *_) in zip(sizes, results, strict=True):
            share = HALF if TARGETS[target].half_precision else FLOAT
            if words := difference(got, wanted[size], share):
                return f"the result {words} at n={size}"
    return ""


def _is_valid(model):
    """A size may suit the branch that runs, and not the other, which is checked on loading."""
    try:
        onnx.shape_inference.infer_shapes(model.proto, strict_mode=True)
    except onnx.shape_inference.InferenceError:
        return False
    return True


def _run(target, model, feeds):
    if target != "onnxruntime":
        return runtimes.run_each(TARGETS[target].runtime, model, feeds)
    # In this process, which is several times as fast.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return [session.run(None, feed) for feed in feeds]


def _fails_without_pads(target, drawn, whole, runs):
    """Whether the target fails with no pad and no window. A report does not speak of that."""
    (proto := onnx.ModelProto()).CopyFrom(whole.proto)
    for body in protos.bodies(proto):
        for node in body.node:
            if node.op_type in graphs.PADDED:
                node.CopyFrom(onnx.helper.make_node("Identity", node.input[:1], node.output))
    for value in _measured(whole.proto.graph):
        part = _only(proto, value)
        found = _meanings(files.load(part), drawn)
        wanted = {size: found[size]["read"] for size in runs if size in found}
        if not wanted or _on_runtime(target, part, drawn, wanted):
            return True
    return False


def _measured(graph):
    """The values that pads and their widths read, and the model's output."""
    readers = (node for node in graph.node if node.op_type in {*graphs.PADDED, "Shape", "Size"})
    shapes = (node.output[0] for node in graph.node if node.op_type == "Shape")
    return {graph.output[0].name, *shapes, *(node.input[0] for node in readers)} - {"x"}


def _only(proto, output):
    """With a reader behind the value, as a pad would be: optimisers spare a model's outputs."""
    (part := onnx.ModelProto()).CopyFrom(proto)
    part.graph.node.append(onnx.helper.make_node("Neg", [output], ["read"]))
    part.graph.output[0].CopyFrom(onnx.ValueInfoProto(name="read"))
    needed = {"read"}
    if output == proto.graph.output[0].name:
        return part  # Whole, since a runtime may fail on a node that nothing reads.
    for index in reversed(range(len(part.graph.node))):
        if needed.isdisjoint((node := part.graph.node[index]).output):
            del part.graph.node[index]
        else:
            needed.update(graphs.reads(node))
    return part


def main(count, first=0):
    started, total = time.monotonic(), Tally()
    for start in range(first, first + count, 500):
        total.add(tally := fuzz(range(start, min(start + 500, first + count))))
        print(*tally.faults, f"{total.counts['graphs']} graphs", sep="\n", flush=True)
    print(*(f"{name}: {n}" for name, n in sorted(total.counts.items())), sep="\n")
    print(f"{len(total.faults)} faults in {time.monotonic() - started:.0f} s")
    return bool(total.faults)
