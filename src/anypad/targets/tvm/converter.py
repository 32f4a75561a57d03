"""Convert a captured program to a shared library that TVM's runtime loads without anypad."""

import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import tvm
from tvm import relax

from anypad.core.sizes import is_known
from anypad.lowering.report import Report, Status
from anypad.lowering.target import Site, Verdict
from anypad.program import decompose
from anypad.program.attention_layout import with_plain_attention
from anypad.program.range_guard import (
    STORED_AS,
    StoredRanges,
    checks_of,
    fed_names,
    ranges_to_store,
)
from anypad.targets.common.errors import refusal
from anypad.targets.common.interface import Built, Saved, Source, ranges_from_a_worker
from anypad.targets.tvm import BASIS, range_guard
from anypad.targets.tvm.torch_program import imported
from anypad.verify.runtime import Call
from anypad.verify.worker import Failure

_RUNTIME = f"TVM {tvm.__version__}"
_FIX = "one kernel of anypad's"


def _faults(site: Site) -> Iterator[Verdict]:
    for pad in site.spec.active:
        if not is_known(pad.before, pad.after):
            yield Verdict(Status.REFUSED, "takes only constant widths")
        elif pad.mode in ("edge", "wrap") and not is_known(*site.shape):
            yield Verdict(Status.REFUSED, "takes no replicate or circular pad at a dynamic size")


RULES = decompose.Rules(_faults)


def check(source: Source, options: dict[str, Any]) -> Report:
    return source.report(BASIS, decompose.findings(source.captured, RULES, fixed=False, fix=_FIX))


def build(source: Source, options: dict[str, Any]) -> Built:
    source.refuse_options(options, ["custom_convert_map", "tvm_target"])
    captured, target = source.captured, options.pop("tvm_target", "llvm")
    try:
        with captured.converting():
            plain = replace(captured, program=with_plain_attention(captured.program))
            module = imported(plain, unwrap_unit_return_tuple=True, **options)
        names = fed_names(captured.program)
        module = range_guard.guarded(module, names, checks_of(captured))
        ranges = json.dumps(ranges_to_store(captured))
        library = _compiled(range_guard.with_ranges(module, STORED_AS, ranges), target)
    except Exception as error:  # TVM's errors share no class
        raise refusal("TVM", error, captured.program) from error
    report = source.report(BASIS, decompose.findings(captured, RULES, fixed=True, fix=_FIX))
    return Saved(source, report, _RUNTIME, run, lambda p: p.write_bytes(library), lambda: module)


def load(source: Source, path: Path) -> Built:
    return Saved.at(path, source, source.report(BASIS), _RUNTIME, run)


def stored_ranges(path: Path) -> StoredRanges:
    return ranges_from_a_worker(_read_ranges, path)


def _read_ranges(path: Path) -> Iterator[str]:
    yield _machine(path)[STORED_AS]().numpy().tobytes().decode()


def _machine(path: Path) -> Any:
    return relax.VirtualMachine(tvm.runtime.load_module(os.fspath(path)), tvm.cpu())


def _compiled(module: Any, target: Any) -> bytes:
    """The shared library. `tvm.compile` itself fuses nothing for a CPU."""
    executable = tvm.compile(relax.get_pipeline("zero")(module), target)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.so")
        executable.export_library(os.fspath(path))
        return path.read_bytes()


def run(path: Path, calls: Sequence[Call]) -> Iterator[list[Any] | Failure]:
    main = _machine(path)["main"]
    for call in calls:
        try:
            result = main(*map(tvm.runtime.tensor, call.arrays))
        except Exception as error:  # TVM's errors share no class
            yield Failure.of(error)
            continue
        results = result if isinstance(result, Sequence) else [result]
        yield [y.numpy() if hasattr(y, "numpy") else y for y in results if y is not None]
