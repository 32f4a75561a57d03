"""What the fuzzer checks: a model with its target and inputs, and the count of what it found.

A sample can be written as ONNX text and read back, so that a fault is pinned by its graph.
"""

import json
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import onnx

CHAIN, WINDOW = "chain", "window"


@dataclass
class Sample:
    kind: str
    """A chain of operators that feed pads, or one window operator with its neighbours."""
    model: onnx.ModelProto
    dims: dict | None
    shapes: list
    """The shapes of the input `x` to try."""
    target: str = ""
    name: str = ""

    def feed(self, shape):
        count = int(np.prod(shape))
        if self.kind == CHAIN:
            return {"x": (np.arange(count, dtype=np.float32) * 5 % 23 + 1).reshape(shape)}
        element = self.model.graph.input[0].type.tensor_type.elem_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(element)
        # Negative where the type allows, so that a maximum over zeros shows.
        low = 0 if dtype == np.uint8 else -99
        return {"x": np.random.default_rng(count).integers(low, low + 99, shape).astype(dtype)}

    def to_text(self):
        header = {"kind": self.kind, "target": self.target, "dims": self.dims}
        header["shapes"] = self.shapes
        return f"# {json.dumps(header)}\n{onnx.printer.to_text(self.model)}\n"

    @classmethod
    def from_text(cls, text, name=""):
        first_line, _, graph = text.partition("\n")
        header = json.loads(first_line.removeprefix("#"))
        dims = {
            axis: tuple(sizes) if isinstance(sizes, list) else sizes
            for axis, sizes in (header["dims"] or {}).items()
        }
        model = onnx.parser.parse_model(graph)
        return cls(header["kind"], model, dims or None, header["shapes"], header["target"], name)


# What became of a sample. Each one gets exactly one of these.
NO_RESULT = "has no result"
REPORTED = "reported"
NOT_RUN = "ok, not run"
RIGHT = "ok, right"
OTHER_OPERATOR = "ok, fails without padding"
FAULT = "FAULT"
OUTCOMES = (NO_RESULT, REPORTED, NOT_RUN, RIGHT, OTHER_OPERATOR, FAULT)


@dataclass
class Tally:
    outcomes: Counter = field(default_factory=Counter)
    """By kind, target and outcome."""
    verdicts: Counter = field(default_factory=Counter)
    """The status of each finding after the fix, by target and status."""
    rewritten: Counter = field(default_factory=Counter)
    """By kind."""
    operators: set = field(default_factory=set)
    """Those with an output whose stated lengths were held against a run."""
    faults: list = field(default_factory=list)
    """Pairs of a sample and what is wrong with it."""

    def count(self, sample, outcome):
        self.outcomes[sample.kind, sample.target, outcome] += 1

    def count_fault(self, sample, words):
        self.count(sample, FAULT)
        self.faults.append((sample, words))

    def count_report(self, sample, report):
        self.verdicts.update((sample.target, finding.status.value) for finding in report.findings)
        if any(finding.fix for finding in report.findings):
            self.rewritten[sample.kind] += 1

    def add(self, other):
        self.outcomes += other.outcomes
        self.verdicts += other.verdicts
        self.rewritten += other.rewritten
        self.operators |= other.operators
        self.faults += other.faults
