"""TVM, as a shared library that its runtime loads without anypad."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import tvm
from tvm import relax

from anypad.core.sizes import is_known
from anypad.export import decompose
from anypad.export.programs import with_plain_attention
from anypad.lowering.report import Report, Status
from anypad.lowering.target import Site, Verdict
from anypad.targets.built import TIME_LIMIT, Built, Saved, Source, refusal
from anypad.tvm.torch_program import imported
from anypad.verify.inputs import Call
from anypad.verify.worker import Failure, Worker

_BASIS = "measured on TVM 0.27 (llvm)"
_RUNTIME = f"TVM {tvm.__version__}"
_FIX = "one kernel of anypad's"


def _faults(site: Site) -> Iterator[Verdict]:
    for pad in site.spec.active:
        if not is_known(pad.before, pad.after):
            yield Verdict(Status.REFUSED, "takes only constant widths")


RULES = decompose.Rules(_faults)


def check(source: Source) -> Report:
    return source.report(_BASIS, decompose.findings(source.captured, RULES, False, _FIX))


def build(source: Source, options: dict[str, Any]) -> Built:
    source.refuse_options(options, ["custom_convert_map", "tvm_target"])
    captured, target = source.captured, options.pop("tvm_target", "llvm")
    try:
        with captured.converting():
            plain = replace(captured, program=with_plain_attention(captured.program))
            module = imported(plain, unwrap_unit_return_tuple=True, **options)
    except Exception as error:  # TVM's errors share no class
        raise refusal("TVM's importer", error, captured.program) from error
    with Worker(TIME_LIMIT) as worker:  # A compiler may crash.
        (library,) = worker.stream(compiled, tvm.ir.save_json(module), target, worker.folder)
    if isinstance(library, Failure):
        raise refusal("TVM's compiler", RuntimeError(library.message), captured.program)
    report = source.report(_BASIS, decompose.findings(captured, RULES, True, _FIX))
    return Saved(source, report, _RUNTIME, run, lambda p: p.write_bytes(library), lambda: module)


def load(source: Source, path: Path) -> Built:
    return Saved.at(path, source, source.report(_BASIS), _RUNTIME, run)


def compiled(text: str, target: Any, folder: Path) -> Iterator[bytes]:
    """The shared library. `tvm.compile` itself fuses nothing for a CPU."""
    module = relax.get_pipeline("zero")(tvm.ir.load_json(text))
    tvm.compile(module, target).export_library(os.fspath(path := folder / "model.so"))
    yield path.read_bytes()


def run(path: Path, calls: Sequence[Call]) -> Iterator[list[Any]]:
    main = relax.VirtualMachine(tvm.runtime.load_module(os.fspath(path)), tvm.cpu())["main"]
    for call in calls:
        result = main(*map(tvm.runtime.tensor, call.arrays))
        results = result if isinstance(result, Sequence) else [result]
        yield [y.numpy() if hasattr(y, "numpy") else y for y in results if y is not None]
