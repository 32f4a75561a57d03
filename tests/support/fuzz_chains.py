"""The fuzzer's checks of a chain of operators that feed pads.

Every length and width that the analysis states is held against a run, and the fixed model must mean
what the original does. Where the report is ok, the fixed model must also be right on the target's
real runtime, with its size free and pinned.
"""

import functools
import gc

import numpy as np
import onnx
import onnxruntime
from support import runtimes
from support.fuzz_samples import NO_RESULT, NOT_RUN, OTHER_OPERATOR, REPORTED, RIGHT, Tally

import anypad.onnx
from anypad.onnx_graph import files, protos, sparse
from anypad.onnx_graph.analysis.facts import Dimension
from anypad.onnx_graph.analysis.ranges import parse_ranges
from anypad.onnx_graph.frozen import FROZEN
from anypad.onnx_graph.protos import names_read_by
from anypad.onnx_graph.reader import read_pads
from anypad.onnx_graph.reference import graphs
from anypad.onnx_graph.reference.evaluator import Evaluator
from anypad.sizes.symbols import bounds, substitute, unknowns
from anypad.targets import onnx_backends
from anypad.verify.compare import difference
from anypad.verify.tolerance import FLOAT, HALF
from anypad.verify.worker import Failure

BACKENDS = onnx_backends()
_ORIGINAL_RAN = "the original ran"


class _Fault(Exception):
    pass


def check_chains(jobs):
    """Each job is a sample, and whether to run it on its target's runtime.

    The work is done in a worker, because ONNX Runtime aborts on some of the graphs.
    """
    total, done = Tally(), 0
    while done < len(jobs):
        original_ran = False
        for event in runtimes.worker("fuzz").stream(_events, jobs[done:]):
            if event == _ORIGINAL_RAN:
                original_ran = True
                continue
            sample, _ = jobs[done]
            if not isinstance(event, Failure):
                total.add(event)
            elif event.crashed and not original_ran:
                total.count(sample, NO_RESULT)
            else:
                total.count_fault(sample, event.message)
            done, original_ran = done + 1, False
    return total


def _events(jobs):
    """For each job, a mark once its original has run, and then its tally."""
    gc.set_threshold(100_000)  # The default scans the live graphs again and again.
    for sample, on_runtime in jobs:
        whole = graphs.inlined(files.load(sample.model))
        runs = _meanings(whole, sample, every_value=True)
        yield _ORIGINAL_RAN
        tally = Tally()
        try:
            tally.count(sample, _outcome(sample, whole, runs, on_runtime, tally))
        except _Fault as fault:
            tally.count_fault(sample, str(fault))
        yield tally


def _outcome(sample, whole, runs, on_runtime, tally):
    if not runs:
        return NO_RESULT
    model = sparse.to_ir(whole.proto)
    _, facts = read_pads(model, None, parse_ranges(sample.dims, model.graph))
    for size, values in runs.items():
        for fault in _false_facts(model, facts, values, tally):
            raise _Fault(f"{fault} at n={size}")

    options = {"dims": sample.dims, "accept": FROZEN}
    fixed = anypad.onnx.fix(sample.model, sample.target, **options)
    tally.count_report(sample, fixed.report)
    output = sample.model.graph.output[0].name
    wanted = {size: values[output] for size, values in runs.items()}
    changed = fixed.model != sample.model
    if changed:
        after = _meanings(graphs.inlined(files.load(fixed.model)), sample)
        for size, want in wanted.items():
            words = difference(after[size][output], want, FLOAT) if size in after else "fails"
            if words:
                raise _Fault(f"the fixed model {words} at n={size}")
    if not fixed.report.ok:
        return REPORTED
    if not on_runtime:
        return NOT_RUN

    called_ok = [fixed.model]
    if changed and anypad.onnx.check(sample.model, sample.target, **options).ok:
        called_ok.append(sample.model)
    for each in called_ok:
        words = _runtime_fault(sample, each, wanted)
        if words and _fails_without_padding(sample, whole, runs):
            return OTHER_OPERATOR
        if words and _fails_at_the_padded_lengths(sample, each, whole, runs):
            return OTHER_OPERATOR
        if words:
            raise _Fault(f"it is called ok, but {words}")
    return RIGHT


def _feed(sample, size):
    return sample.feed([1, 2, size])


def _meanings(model, sample, every_value=False):
    """For each size at which the model runs, its output or all of its values, by name."""
    graph, place = model.proto.graph, graphs.Place((), "")
    names = [graph.output[0].name]
    if every_value:
        names = ["x", *(name for node in graph.node for name in node.output)]
    reference = Evaluator(model, {place: names})
    found = {}
    for *_, size in sample.shapes:
        try:
            found[size] = reference.run(_feed(sample, size)).seen[place][0]
        except Exception:
            continue
    # What ONNX Runtime has no kernel for runs on onnx's evaluator, which is no runtime.
    return {} if reference.used_the_evaluator else found


def _values_of_symbols(facts, values):
    known = {}
    for symbol, origin in facts.origins.items():
        array = values.get(origin.value.name)
        if array is None:
            continue
        if not isinstance(origin, Dimension):
            known[symbol] = int(array.flat[origin.index])
        elif origin.axis < array.ndim:
            known[symbol] = (array.shape[origin.axis] - origin.offset) // origin.scale
    return known


def _false_facts(model, facts, values, tally):
    known = _values_of_symbols(facts, values)
    for symbol, value in known.items():
        low, high = bounds(symbol)
        if not low <= value <= high:
            yield f"{_maker(facts.origins[symbol].value)} gives {value}, outside {low} to {high}"

    @functools.cache  # Most values share their lengths.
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


def _runtime_fault(sample, model, wanted):
    """The first fault of the model on the target, with its size free and then pinned."""
    backend, free = BACKENDS[sample.target], files.load(model)
    one_size = min(wanted, key=lambda size: (size % 4, -size))
    is_dynamic = model.graph.input[0].type.tensor_type.shape.dim[2].dim_param == "n"
    attempts = []
    if not backend.fixed_sizes:
        attempts.append((free, list(wanted)))
    if backend.fixed_sizes or is_dynamic:
        attempts.append((graphs.pinned(free, {"n": one_size}), [one_size]))
    for loaded, sizes in attempts:
        try:
            results = _run(backend, loaded.proto, [_feed(sample, size) for size in sizes])
        except Exception as error:
            if loaded is free or _is_valid_at(sample.model, one_size):
                return f"it fails: {error}"
            continue
        for size, (got, *_) in zip(sizes, results, strict=True):
            words = difference(got, wanted[size], HALF if backend.half_precision else FLOAT)
            if words:
                return f"the result {words} at n={size}"
    return ""


def _is_valid_at(model, size):
    """A size may suit the branch that runs, and not the other, which is checked on loading."""
    pinned = graphs.pinned(files.load(model), {"n": size})
    try:
        onnx.shape_inference.infer_shapes(pinned.proto, strict_mode=True)
    except onnx.shape_inference.InferenceError:
        return False
    return True


def _run(backend, model, feeds):
    if backend.name != "onnxruntime":
        return runtimes.run_each(backend.runtime, model, feeds)
    # In this process, which is several times as fast.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return [session.run(None, feed) for feed in feeds]


def _fails_without_padding(sample, whole, runs):
    """Whether the target fails with no pad and no window. A report does not speak of that."""
    proto = _without_padding(whole.proto)
    parts = _parts_and_results(sample, whole, proto, runs)
    return any(not wanted or _runtime_fault(sample, part, wanted) for part, wanted in parts)


def _fails_at_the_padded_lengths(sample, model, whole, runs):
    """Whether, at each size at which the model fails, it does so with constants for its pads."""
    output = sample.model.graph.output[0].name
    failing = [size for size in runs if _runtime_fault(sample, model, {size: runs[size][output]})]
    # OpenVINO runs other code for a static shape.
    kinds = (True, False) if sample.target == "openvino" else (True,)

    def fails_anyway(size):
        models = (_without_padding(whole.proto, runs[size], is_static) for is_static in kinds)
        parts = (each for m in models for each in _parts_and_results(sample, whole, m, [size]))
        return any(wanted and _runtime_fault(sample, part, wanted) for part, wanted in parts)

    return bool(failing) and all(map(fails_anyway, failing))


def _parts_and_results(sample, whole, proto, sizes):
    for value in _values_that_pads_need(whole.proto.graph):
        part = _up_to(proto, value)
        found = _meanings(files.load(part), sample)
        yield part, {size: found[size]["read"] for size in sizes if size in found}


def _without_padding(proto, values=None, is_static=True):
    """Each pad and window hands on its data or, given the values of one run, gives its result."""
    proto = protos.copy_of(proto)
    make = onnx.helper.make_node
    if values:
        # A zero that no optimiser knows, so that it cannot fold what follows.
        proto.graph.node.insert(0, make("Sub", ["x", "x"], ["zeros"]))
        proto.graph.node.insert(1, make("ReduceSum", ["zeros"], ["zero"], keepdims=0))
        proto.graph.node.insert(2, make("Cast", ["zero"], ["none"], to=onnx.TensorProto.INT64))
    for body in protos.bodies(proto):
        for index, node in reversed(list(enumerate(body.node))):
            if node.op_type not in graphs.PADDED:
                continue
            name = node.output[0]
            if values and name in values and values[name].dtype == np.float32:
                *first, last = _giving(name, values[name], is_static)
                node.CopyFrom(last)
                for each in reversed(first):
                    body.node.insert(index, each)
            else:
                node.CopyFrom(make("Identity", node.input[:1], node.output))
    return proto


def _giving(name, array, is_static):
    """Nodes that give the array, with a shape that the runtime knows as it loads, or only later."""
    make, tensor = onnx.helper.make_node, onnx.numpy_helper.from_array
    data, shape, late = (f"{name}_{part}" for part in ("data", "shape", "late"))
    nodes = [make("Constant", [], [data], value=tensor(array))]
    if is_static:
        return [*nodes, make("Add", [data, "zero"], [name])]
    nodes.append(make("Constant", [], [shape], value=tensor(np.array(array.shape, np.int64))))
    return [*nodes, make("Add", [shape, "none"], [late]), make("Reshape", [data, late], [name])]


def _values_that_pads_need(graph):
    """The values that pads and their widths read, and the model's output."""
    readers = (node for node in graph.node if node.op_type in {*graphs.PADDED, "Shape", "Size"})
    shapes = (node.output[0] for node in graph.node if node.op_type == "Shape")
    return {graph.output[0].name, *shapes, *(node.input[0] for node in readers)} - {"x"}


def _up_to(proto, output):
    """The part that computes one value. A reader follows it, since optimisers spare an output."""
    part = protos.copy_of(proto)
    part.graph.node.append(onnx.helper.make_node("Neg", [output], ["read"]))
    part.graph.output[0].CopyFrom(onnx.ValueInfoProto(name="read"))
    if output == proto.graph.output[0].name:
        return part  # Whole, since a runtime may fail on a node that nothing reads.
    needed = {"read"}
    for index in reversed(range(len(part.graph.node))):
        node = part.graph.node[index]
        if needed.isdisjoint(node.output):
            del part.graph.node[index]
        else:
            needed.update(names_read_by(node))
    return part
