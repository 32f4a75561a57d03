"""How many of the project's own small models are right, alone and with anypad.

`python -m benchmarks.corpus [PART ...]` rewrites the tables of docs/results.md.
"""

import itertools
import logging
import random
import sys
import tempfile
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
from support import runtimes
from support.fuzz_windows import meanings
from support.pad_kinds import KINDS
from support.random_pads import random_case
from support.random_windows import random_window
from support.window_kinds import WINDOW_KINDS

import anypad.onnx
from anypad.targets import onnx_backends
from anypad.verify.compare import difference
from anypad.verify.tolerance import EXACT, FLOAT, HALF
from benchmarks.report import rewrite

TARGETS = onnx_backends()
PAGE = Path(__file__).parent.parent / "docs/results.md"
RIGHT, FAILS, WRONG = "right", "fails", "silently wrong"
REPORTED, MISSED = "reported", "missed"
TITLES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "tvm": "TVM", "ort-qnn": "QNN"}


def outcome(run, wanted, share):
    try:
        got = run()
    except Exception:  # the runtimes' errors share no class
        return FAILS
    return WRONG if difference(got, wanted, share) else RIGHT


def with_anypad(result, ok):
    return RIGHT if result == RIGHT else MISSED if ok else REPORTED


def table(rows):
    """Each row has a pair of outcomes for each model: alone, and with anypad."""
    heads = [f"Alone: {name}" for name in (RIGHT, FAILS, WRONG)]
    heads += [f"With anypad: {name}" for name in (RIGHT, REPORTED, MISSED)]
    lines = [["Target", "Models", *heads], ["---"] * 8]
    for title, pairs in rows.items():
        alone, ours = (Counter(column) for column in zip(*pairs, strict=True))
        counts = [alone[name] for name in (RIGHT, FAILS, WRONG)]
        lines.append([title, len(pairs), *counts, ours[RIGHT], ours[REPORTED], ours[MISSED]])
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def on_target(target, share, name, model, feeds, wanted, dims=None):
    run = partial(runtimes.run_each, TARGETS[target].runtime, feeds=feeds)
    alone = outcome(partial(run, model), wanted, share)
    fixed = anypad.onnx.fix(model, target, dims=dims)
    after = alone if fixed.model == model else outcome(partial(run, fixed.model), wanted, share)
    checked = anypad.onnx.check(model, target, dims=dims).ok
    ours = MISSED if checked and alone != RIGHT else with_anypad(after, fixed.report.ok)
    if ours == MISSED:
        print(f"{target} is not right on {name}, which anypad calls ok", flush=True)
    return alone, ours


def on_targets(cases, share, share_on_qnn):
    """`cases` lists the models for a target."""
    rows = {}
    for target, title in TITLES.items():
        allowed = share_on_qnn if target == "ort-qnn" else share
        rows[title] = [on_target(target, allowed, *case) for case in cases(TARGETS[target])]
    return table(rows)


def pads():
    cases = KINDS | {f"seed {seed}": random_case(seed) for seed in range(1000, 1073)}
    listed = [(name, c.model, c.feeds, [[y] for y in c.expected]) for name, c in cases.items()]
    return on_targets(lambda _: listed, EXACT, FLOAT)


def windows():
    listed = [
        (name, case.model, case.feeds, [runtimes.meaning(case.model, case.feeds[0])])
        for name, case in WINDOW_KINDS.items()
    ]

    def drawn(target):
        for seed in itertools.count(1000):
            sample = random_window(seed, dynamic=not target.fixed_sizes)
            feeds, wanted = meanings(sample)
            if feeds:
                yield f"seed {seed}", sample.model, feeds, wanted, sample.dims

    def cases(target):
        return [*listed, *itertools.islice(drawn(target), 47)]

    return on_targets(cases, FLOAT, HALF)


def branches():
    import torch
    from support.branchy import random_module
    from support.coreml import Call

    from benchmarks.models import session

    inputs = [torch.randn(1, 2, n) for n in range(6, 65)]
    sizes = ({2: torch.export.Dim.AUTO(min=6, max=64)},)

    def results(model):
        run = session(model).run
        return [run(None, {"x": x.numpy()})[0] for x in inputs]

    def stock(module, example):
        program = torch.onnx.export(module, example, dynamic_shapes=sizes, verbose=False)
        return results(program.model_proto)

    def pair(seed, folder):
        module, example = Call(random_module(seed, folder)), (random.Random(seed).choice(inputs),)
        wanted = [module(x).numpy() for x in inputs]
        alone = outcome(partial(stock, module, example), wanted, FLOAT)
        try:
            ours = anypad.convert(module, example, "onnxruntime", dynamic_shapes=sizes)
        except anypad.PadError:
            return alone, REPORTED
        result = outcome(partial(results, ours.model), wanted, FLOAT)
        return alone, with_anypad(result, ours.report.ok)

    with tempfile.TemporaryDirectory() as folder:
        return table({"ONNX Runtime": [pair(seed, Path(folder)) for seed in range(1000, 1020)]})


def coreml():
    import coremltools
    from support.coreml import CAPTURES, Call, converted, counting, run
    from torch.nn.functional import pad

    widths = (
        lambda n: (1, 2, 0, 0),
        lambda n: (1, 2, 2, 1, 1, 1),
        lambda n: (-1, 2, 0, 0),
        lambda n: (0, -n % 4, 0, 0),
        lambda n: (n // 2, 1, 0, 0),
    )

    class Stock:
        @staticmethod
        def convert(source, **options):
            """coremltools asks its user to decompose an export first."""
            if hasattr(source, "run_decompositions"):
                source = source.run_decompositions({})
            return coremltools.convert(source, **options)

    def pair(mode, width, how, lengths):
        def function(x):
            return pad(x, width(x.size(-1)), mode)

        ranged = len(lengths) > 1
        shape = (1, 3, 4, (lengths[0], lengths[-1]) if ranged else lengths[0])
        inputs = [counting((1, 3, 4, n)) for n in lengths]
        wanted = [function(x).numpy() for x in inputs]
        build = partial(converted, function, how, shape)

        def results(model):
            return [np.asarray(run(model, x)[0], np.float32) for x in inputs]

        alone = outcome(lambda: results(build(tool=Stock)), wanted, EXACT)
        ours = build()
        result = outcome(partial(results, ours), wanted, EXACT)
        ok = result == RIGHT or anypad.coreml.verify(ours, Call(function)).ok
        return alone, with_anypad(result, ok)

    modes = "constant", "reflect", "replicate", "circular"
    cases = itertools.product(modes, widths, CAPTURES, ([7], range(5, 13)))
    return table({"Core ML": [pair(*case) for case in cases]})


PARTS = {part.__name__: part for part in (branches, pads, windows, coreml)}

if __name__ == "__main__":
    logging.disable(logging.ERROR)
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or PARTS:
        text = PARTS[name]()
        rewrite(PAGE, {name: text})
        print(f"\n{name}\n{text}", flush=True)
