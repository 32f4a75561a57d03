"""What the commands `convert`, `check`, `fix` and `verify` do, from files to files.

A framework is imported only by the command that needs it.
"""

import logging
import warnings
import zipfile
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from anypad import saving
from anypad.conversion import convert as convert_module
from anypad.core.errors import PadError
from anypad.lowering.report import Report, Status
from anypad.targets import ONNX_TARGETS, Target, target_named
from anypad.targets.common.quiet import quietly

if TYPE_CHECKING:
    from anypad.onnx_graph.files import Loaded
    from anypad.targets.common.interface import Built, Source

_progress = logging.getLogger("anypad.verify")


@dataclass(frozen=True, kw_only=True)
class Options:
    dims: Mapping[str, Any] | None = None
    accept: Sequence[str] = ()
    inputs: Sequence[Path] = ()
    """The .npz files to verify with."""
    verify: bool | None = None
    """None verifies if the runtime is installed."""
    time_limit: int = 600
    static: bool | Sequence[Sequence[int]] = False
    """For `convert`, as the function takes it."""
    cache: str | None = None
    """For `convert`: which of `dims` is the length of the module's cache."""

    def __post_init__(self) -> None:
        if self.inputs and self.verify is False:
            raise PadError("--inputs is for verifying; leave out either it or --no-verify")
        if self.inputs and self.cache:
            raise PadError("--inputs holds no cache to verify with; leave out either it or --cache")


@dataclass(frozen=True)
class Outcome:
    report: Report
    written: list[Path]
    verification: Report | None = None
    skipped: str = ""
    """Why there is no verification."""

    @property
    def ok(self) -> bool:
        return self.report.ok and (self.verification is None or self.verification.ok)


def is_saved_export(model: Path) -> bool:
    return model.suffix.lower() == ".pt2"


def convert(
    place: str,
    arguments: Sequence[str],
    shapes: Sequence[str],
    target: str,
    output: Path,
    options: Options,
) -> Outcome:
    """Convert the module that the code at `place` builds from `arguments`."""
    row = target_named(target)
    keywords = _converter_options(row, options)
    with quietly():
        row.converter()
    from anypad.conversion import user_code
    from anypad.conversion.declared_inputs import DeclaredInputs

    read = {*user_code.files_named_in(place, arguments), *options.inputs}
    _check_destination(row, output, read)
    declared = DeclaredInputs(shapes, options.dims or {}, options.cache)
    given = [declared.named(_read_arrays(path), path) for path in options.inputs]
    _progress.info("loading the module")
    with user_code.recording_reads(read), warnings.catch_warnings(action="ignore"):
        module = user_code.load(place, arguments)
    _check_destination(row, output, read)  # before the work, which may take minutes
    args, kwargs, dynamic_shapes = declared.example(module)
    with user_code.recording_reads(read), quietly():
        converted = convert_module(
            module,
            args,
            target,
            kwargs=kwargs,
            dynamic_shapes=dynamic_shapes,
            cache=declared.cache,
            static=options.static,
            verify=options.verify is not False,
            inputs=given or None,
            **keywords,
        )
    return Outcome(converted.report, converted._built.save(output, read))


def check(model: Path, targets: Sequence[str], options: Options) -> list[Report]:
    if not is_saved_export(model):
        _require_onnx()
        from anypad.conversion import onnx_files

        return onnx_files.check_each(model, targets or ONNX_TARGETS, options.dims, options.accept)
    rows = [target_named(name) for name in targets or ["coreml"]]
    keywords = [_converter_options(row, options) for row in rows]
    with quietly():
        sources = _read_export(model, rows, options)
        from anypad.conversion import pipeline

        return [pipeline.check(*pair) for pair in zip(sources, keywords, strict=True)]


def fix(model: Path, target: str, output: Path, options: Options, in_place: bool) -> Outcome:
    """`in_place` lets the output replace an ONNX model."""
    row, is_export = target_named(target), is_saved_export(model)
    if saving.same_file(output, model) and (is_export or not in_place):
        way_out = "choose another name for -o" + ("" if is_export else ", or add --overwrite-input")
        raise PadError(f"{str(output)!r} is an input; {way_out}")
    return (_fix_export if is_export else _fix_onnx)(model, row, output, options)


def verify(original: Path, fixed: Path | None, target: str, options: Options) -> Report:
    row = target_named(target)
    if is_saved_export(original):
        return _verify_built(_built_from_export(original, row, options, fixed), options)
    _require_onnx()
    from anypad.onnx_graph import files

    meant = files.load(original)
    return _verify_onnx(meant, meant if fixed is None else files.load(fixed), row, options)


def _fix_export(model: Path, row: Target, output: Path, options: Options) -> Outcome:
    read = [model, *options.inputs]
    built = _built_from_export(model, row, options, output=output)
    if options.verify is False:
        return Outcome(built.report, built.save(output, read), skipped="--no-verify was given")
    verification = _verify_built(built, options)
    return Outcome(
        _settled(built.report, verification, row), built.save(output, read), verification
    )


def _fix_onnx(model: Path, row: Target, output: Path, options: Options) -> Outcome:
    _require_onnx()
    from anypad.conversion import onnx_files
    from anypad.onnx_graph import files
    from anypad.verify.onnx_files.runtime import missing_runtime

    original = files.load(model)
    files.check_destination(original, output, options.inputs)
    fixed = onnx_files.fix(original, row.name, dims=options.dims, accept=options.accept)
    skipped = "--no-verify was given" if options.verify is False else ""
    if options.verify is None and not options.inputs:
        skipped = missing_runtime(row.backend())
    if skipped:
        written = files.save(fixed._loaded, output, options.inputs)
        return Outcome(fixed.report, written, skipped=skipped)
    verification = _verify_onnx(original, fixed._loaded, row, options)
    failed = any(f.status not in (Status.RUNS, Status.UNKNOWN) for f in verification.findings)
    keeps_the_input = failed and saving.same_file(output, model)
    written = [] if keeps_the_input else files.save(fixed._loaded, output, options.inputs)
    return Outcome(_settled(fixed.report, verification, row), written, verification)


def _settled(report: Report, verification: Report, row: Target) -> Report:
    """What was unknown only for want of a measurement is known once the target itself ran it."""
    ran_on_the_target = bool(row.onnx_profile and row.backend().runtime and verification.compared)
    return report.verified() if verification.ok and ran_on_the_target else report


def _verify_onnx(original: "Loaded", fixed: "Loaded", row: Target, options: Options) -> Report:
    from anypad.conversion import onnx_files

    return onnx_files.verify(
        original,
        fixed,
        row.name,
        inputs=[_read_arrays(path) for path in options.inputs] or None,
        dims=options.dims,
        time_limit=options.time_limit,
        accept=options.accept,
    )


def _verify_built(built: "Built", options: Options) -> Report:
    from anypad.conversion import pipeline

    examples = built.source.examples
    given = [examples.named(repr(str(path)), _read_arrays(path)) for path in options.inputs]
    with quietly():
        return pipeline.verify(built, given, options.time_limit)


def _built_from_export(
    path: Path, row: Target, options: Options, saved: Path | None = None, output: Path | None = None
) -> "Built":
    """Converted now, or else read from a file that was `saved` before."""
    keywords = _converter_options(row, options)
    with quietly():
        row.converter()
        if output is not None:
            _check_destination(row, output, options.inputs)
        (source,) = _read_export(path, [row], options, saved)
        from anypad.conversion import pipeline

        if saved is None:
            return pipeline.build(source, keywords)
        built = pipeline.load(source, saved)
        built.at_its_stored_range = not options.dims and bool(pipeline.stored_ranges(row, saved))
        return built


def _read_export(
    path: Path, rows: Sequence[Target], options: Options, saved: Path | None = None
) -> list["Source"]:
    for row in rows:
        row.converter()
    from anypad.conversion import pipeline
    from anypad.program import loading

    program = loading.load(path)
    ranges = loading.ranges_for(program, options.dims or {})
    if saved is not None:
        stored = pipeline.stored_ranges(rows[0], saved)
        ranges = {**loading.ranges_from_a_file(program, stored), **ranges}
    return [pipeline.of_program(row, program, ranges=ranges) for row in rows]


def _converter_options(row: Target, options: Options) -> dict[str, Any]:
    if not options.accept:
        return {}
    if not row.writes_onnx:
        raise PadError(f"--accept is for ONNX models, and {row.name} gets none; leave it out")
    return {"accept": options.accept}


def _check_destination(row: Target, output: Path, read: Collection[Path]) -> None:
    if row.writes_onnx:
        from anypad.onnx_graph import files

        files.check_destination(None, output, read)
    else:
        saving.check_destination(output, row.suffixes, read)


def _require_onnx() -> None:
    """Raises ImportError, with what to install, if the packages that read ONNX are missing."""
    target_named("onnxruntime").backend()


def _read_arrays(path: Path) -> dict[str, Any]:
    way_out = "save the inputs with numpy.savez(FILE, NAME=array, ...)"
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            return dict(arrays)
    except OSError as error:
        cause = error.strerror or str(error)
    except (zipfile.BadZipFile, zlib.error, EOFError):
        cause = f"it is not a whole .npz file; {way_out}"
    except ValueError:
        cause = f"it holds Python objects or a damaged array; {way_out}"
    raise PadError(f"cannot read {str(path)!r}: {cause}")
