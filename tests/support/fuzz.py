"""A differential fuzzer for the ONNX targets: `make fuzz GRAPHS=20000 SEED=0`.

Each seed draws a chain of operators that feed pads (`fuzz_chains`), and every third one also a
convolution or a pool with its neighbours (`fuzz_windows`). The run goes on after a fault, and
writes its graph to build/fuzz. Once the fault is mended, move that file to
tests/test_onnx_graph/found, where it becomes a test.
"""

import sys
import time
from dataclasses import replace
from pathlib import Path

from support.fuzz_chains import check_chains
from support.fuzz_samples import CHAIN, OUTCOMES, WINDOW, Tally
from support.fuzz_windows import check_windows
from support.random_graphs import random_graph
from support.random_windows import random_window

from anypad.lowering.report import Status
from anypad.targets import onnx_backends

BACKENDS = onnx_backends()
# One chain in so many runs on each of the slower runtimes. Primes, so that each meets every step.
EVERY = {"tvm": 499, "ort-qnn": 101, "openvino": 53}
_CHAIN_TARGETS = ("onnxruntime", "onnxruntime", *BACKENDS)
_WINDOW_TARGETS = ("onnxruntime", "openvino", "ort-qnn", "openvino", "ort-qnn", *BACKENDS)
_BATCH = 1000
_FAULTS = Path(__file__).parents[2] / "build" / "fuzz"


def draw_chain(seed, every):
    """The sample, and whether to run it on its target."""
    slow = [target for target, period in every.items() if seed % period == 0]
    target = slow[0] if slow else _CHAIN_TARGETS[seed // 7 % len(_CHAIN_TARGETS)]
    sample = replace(random_graph(seed), target=target, name=f"chain-{seed}")
    return sample, bool(slow) or target == "onnxruntime"


def draw_window(seed, target):
    """From the target's measured region. A target with none gets the widest, OpenVINO's."""
    backend = BACKENDS[target]
    region = backend.measured or BACKENDS["openvino"].measured
    sample = random_window(seed, dynamic=not backend.fixed_sizes, region=region)
    return replace(sample, target=target, name=f"window-{seed}")


def fuzz(seeds, every=EVERY):
    tally = check_chains([draw_chain(seed, every) for seed in seeds])
    windows = [
        draw_window(seed, _WINDOW_TARGETS[seed // 3 % len(_WINDOW_TARGETS)])
        for seed in seeds
        if seed % 3 == 0
    ]
    tally.add(check_windows(windows, runs_on=("onnxruntime", "openvino", "ort-qnn")))
    # TVM takes long to compile, so it runs few.
    for_tvm = [draw_window(seed, "tvm") for seed in seeds if seed % every["tvm"] == 0]
    tally.add(check_windows(for_tvm, runs_on=("tvm",)))
    return tally


def check_again(samples):
    """Check samples that were kept, each on its target's runtime."""
    tally = check_chains([(sample, True) for sample in samples if sample.kind == CHAIN])
    windows = [sample for sample in samples if sample.kind == WINDOW]
    tally.add(check_windows(windows, runs_on=BACKENDS))
    return tally


def _print_table(corner, columns, count):
    """A row for each target, in Markdown."""
    print(f"\n| {corner} | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
    for target in BACKENDS:
        print(f"| {target} | {' | '.join(str(count(target, column)) for column in columns)} |")


def _print_counts(tally):
    _print_table("Chains", OUTCOMES, lambda *key: tally.outcomes[CHAIN, *key])
    _print_table("Windows", OUTCOMES, lambda *key: tally.outcomes[WINDOW, *key])
    statuses = [status.value for status in Status]
    _print_table("Findings after `fix`", statuses, lambda *key: tally.verdicts[key])
    print(f"\nRewritten: {tally.rewritten[CHAIN]} chains and {tally.rewritten[WINDOW]} windows.")


def main(count, first):
    started, total = time.monotonic(), Tally()
    for start in range(first, first + count, _BATCH):
        stop = min(start + _BATCH, first + count)
        tally = fuzz(range(start, stop))
        total.add(tally)
        for sample, words in tally.faults:
            _FAULTS.mkdir(parents=True, exist_ok=True)
            (_FAULTS / f"{sample.name}.onnxtxt").write_text(sample.to_text())
            print(f"{sample.name} on {sample.target}: {words}")
        print(f"{stop - first} seeds, {len(total.faults)} faults", flush=True)
    _print_counts(total)
    graphs, seconds = total.outcomes.total(), time.monotonic() - started
    print(f"{len(total.faults)} faults in {graphs} graphs, in {seconds:.0f} s")
    return 1 if total.faults else 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
