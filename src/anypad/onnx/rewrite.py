"""Check and fix the pads of an ONNX model."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import onnx
import onnx_ir as ir

from anypad.core.errors import PadError, brief
from anypad.core.reals import FLOAT32_EXACT
from anypad.lowering.report import Report
from anypad.onnx import files
from anypad.onnx.analysis.ranges import Dims, parse_ranges
from anypad.onnx.analysis.walk import is_pad
from anypad.onnx.functions import Functions
from anypad.onnx.plan import Plan, plan
from anypad.onnx.reader import read_pads
from anypad.onnx.targets import profile_for
from anypad.onnx.targets.profile import Profile
from anypad.onnx.writing.edit import Editor

_MOST_ROUNDS = 4
_FULL_INPUTS = "Assumes that no dynamic axis of an input is empty. A range from 0 says otherwise."
_FLOAT_WIDTHS = (
    "Widths that the model computes in float32 were read as exact, "
    "which holds for lengths under {:,}."
)
_FLOAT_REMAINDERS = (
    "It takes remainders in float32, so a width computed from a length past 2**24 may be wrong."
)


@dataclass(frozen=True)
class Fixed:
    """A model with its pads rewritten. In `report`, each status is the one after the fix."""

    report: Report
    _loaded: files.Loaded = field(repr=False)

    @property
    def model(self) -> onnx.ModelProto:
        """External weights stay references into the original's folder; `save` copies them."""
        return self._loaded.proto

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model atomically, with its external weights beside it."""
        files.save(self._loaded, path)


def check(model: files.Source, target: str, *, dims: Dims | None = None) -> Report:
    """What `target` does with each pad of the model, and how `fix` would mend it.

    Args:
        model: An `onnx.ModelProto`, or the path of a model. External weights are not loaded.
        target: `onnxruntime`, `openvino`, `tvm`, `tensorrt`, `ort-coreml` or `ort-qnn`.
        dims: `{name: size or (low, high)}` for named input axes, to prove more pads safe.
    """
    return check_targets(model, [target], dims)[0]


def check_targets(model: files.Source, targets: Sequence[str], dims: Dims | None) -> list[Report]:
    profiles = [profile_for(target) for target in targets]
    reading = _Reading(files.load(model), dims)
    return [reading.report(profile, reading.plans(profile), fixed=False) for profile in profiles]


def fix(model: files.Source, target: str, *, dims: Dims | None = None) -> Fixed:
    """A copy of the model whose pads `target` runs right. The arguments are those of `check`.

    With `dims`, the copy is right only at sizes within them.
    """
    profile, loaded = profile_for(target), files.load(model)
    reading = _Reading(loaded, dims)
    plans = reading.plans(profile)
    report = reading.report(profile, plans, fixed=True)
    if not any(each.fix for each in plans):
        (copy := onnx.ModelProto()).CopyFrom(loaded.proto)
        return Fixed(report, replace(loaded, proto=copy))
    for _ in range(_MOST_ROUNDS):
        loaded = _commit(loaded, reading.model, plans)
        # A rewrite can hide a length from the proof that a later pad runs. Settle that now, so
        # that the result passes `check` and a second `fix` changes nothing.
        rewritten = any(each.write and not each.widths_only for each in plans)
        if not rewritten or not any(map(is_pad, reading.model.graph.all_nodes())):
            break
        reading = _Reading(loaded, dims)
        plans = reading.plans(profile)
        if not any(each.fix for each in plans):
            break
    return Fixed(report, loaded)


class _Reading:
    """A model's pads, read from a private copy in which their functions are inlined."""

    def __init__(self, loaded: files.Loaded, dims: Dims | None) -> None:
        try:
            self.model = ir.serde.deserialize_model(loaded.proto)
        except ir.serde.SerdeError as error:
            cause: BaseException = error
            while cause.__cause__ is not None:
                cause = cause.__cause__
            raise PadError(f"the model is not valid ONNX: {brief(str(cause))}") from None
        self._ranges = parse_ranges(dims, self.model.graph)
        functions = Functions(self.model)
        self._own = set(filter(is_pad, self.model.graph.all_nodes()))
        functions.inline()
        self._pads, self._facts = read_pads(self.model, loaded.folder, self._ranges)
        if self.model.functions and any(pad.site is None or not pad.dtype for pad in self._pads):
            functions.inline(everything=True)  # Their results may be what the pads lack.
            self._pads, self._facts = read_pads(self.model, loaded.folder, self._ranges)

    def plans(self, profile: Profile) -> list[Plan]:
        return [plan(pad, pad.node not in self._own, self._facts, profile) for pad in self._pads]

    def report(self, profile: Profile, plans: list[Plan], fixed: bool) -> Report:
        notes = [
            f"Holds for {name!r} from {low}" + (f" to {high}." if isinstance(high, int) else " up.")
            for name, (low, high) in self._ranges.items()
        ]
        if plans and self._facts.assumes_full_inputs:
            notes.append(_FULL_INPUTS)
        operands = [fact for pad in self._pads for fact in pad.operands]
        if growth := max((fact.float32_growth for fact in operands), default=0):
            notes.append(_FLOAT_WIDTHS.format(FLOAT32_EXACT // growth))
        if profile.float32_remainders and any(f.from_shapes for f in operands):
            notes.append(_FLOAT_REMAINDERS)
        return Report(
            target=profile.name,
            basis=profile.basis,
            findings=tuple(each.finding(fixed) for each in plans),
            notes=(*notes, *profile.notes),
        )


def _commit(loaded: files.Loaded, model: ir.Model, plans: list[Plan]) -> files.Loaded:
    editor = Editor(model)
    for each in plans:
        if each.write is not None:
            edit = editor.replace_widths if each.widths_only else editor.replace_pad
            edit(each.pad.node, *each.write())
    editor.finish()
    proto = ir.serde.serialize_model(model)
    # onnx-ir does not carry these.
    proto.graph.sparse_initializer.extend(loaded.proto.graph.sparse_initializer)
    proto.training_info.extend(loaded.proto.training_info)
    return replace(loaded, proto=proto)
