"""Convert one case with one tool, run the file on the real runtime, and compare it with torch.

The comparison uses none of anypad's own verification.
"""

import importlib
import time
from typing import NamedTuple

import numpy as np
import torch

import anypad
from anypad.lowering.report import Status

RIGHT, ANNOUNCED, FAILS, WRONG = VERDICTS = "right", "announced", "fails", "silently wrong"
TOLERANCE = 1e-3


class Result(NamedTuple):
    verdict: str
    detail: str = ""
    seconds: float = 0
    """The CPU time of the conversion, with anypad's verification but without its runtime's."""


def on_onnxruntime(path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(path, options)
    names = [each.name for each in session.get_inputs()]
    return lambda tensors: session.run(None, dict(zip(names, _arrays(tensors), strict=True)))


def on_openvino(path):
    import openvino

    options = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    compiled = openvino.Core().compile_model(path, "CPU", options)

    def run(tensors):
        request = compiled.create_infer_request()
        request.start_async(_arrays(tensors))  # On one thread, a blocking call drops errors.
        request.wait()
        return [each.data.copy() for each in request.output_tensors]

    return run


def on_executorch(path):
    from executorch.runtime import Runtime

    program = Runtime.get().load_program(path)
    return lambda tensors: _arrays(program.load_method("forward").execute(tensors))


RUNTIMES = {"onnxruntime": on_onnxruntime, "openvino": on_openvino, "executorch": on_executorch}


def warm_up(target):
    """Pay once for what a first conversion loads. A missing runtime stops the census here."""
    importlib.import_module(target)
    importlib.import_module("anypad.conversion.pipeline")
    call = torch.nn.Linear(2, 2).eval(), (torch.ones(1, 2),)
    if target == "executorch":
        _torchs_pte(*call, None)
    else:
        torch.onnx.export(*call, verbose=False)


def expected(case):
    """From a fresh module at each size, since some modules change themselves as they run."""
    sizes = case.sizes()
    wanted = [_arrays(case.module()(case.tensors(size))) for size in sizes]
    other_data = _arrays(case.module()(case.tensors(sizes[0], seed=1)))
    if not all(np.isfinite(y).all() for outputs in wanted for y in outputs):
        raise ValueError("the module's own output is not finite")
    if _same(other_data, wanted[0], 10 * TOLERANCE):
        raise ValueError("the output hardly depends on the input, so any file would pass")
    return wanted


def with_torch(case, wanted, target, folder):
    """ONNX Runtime and OpenVINO get the same file."""
    path = folder / ("torch.pte" if target == "executorch" else "torch.onnx")
    call = case.module(), (case.tensors(case.sizes()[0]),)
    start = time.process_time()
    try:
        if target == "executorch":
            path.write_bytes(_torchs_pte(*call, case.automatic_dims()))
        elif not path.exists():
            torch.onnx.export(*call, path, dynamic_shapes=case.automatic_dims(), verbose=False)
    except Exception as error:  # the exporters' errors share no class
        return Result(FAILS, f"no file: {_words(error)}", time.process_time() - start)
    seconds = time.process_time() - start
    return _judge(case, wanted, target, path)._replace(seconds=seconds)


def with_anypad(case, wanted, target, folder):
    path = folder / f"{target}.{'pte' if target == 'executorch' else 'onnx'}"
    module, example = case.module(), (case.tensors(case.sizes()[0]),)
    start = time.process_time()
    try:
        converted = anypad.convert(module, example, target, dynamic_shapes=case.named_dims())
    except anypad.PadError as error:
        return Result(ANNOUNCED, f"no file: {_words(error)}", time.process_time() - start)
    seconds = time.process_time() - start
    if not converted.report.ok:
        doubt = next(each for each in converted.report.findings if each.status is not Status.RUNS)
        return Result(ANNOUNCED, _words(f"{doubt.reason} ({doubt.source})"), seconds)
    converted.save(path)
    return _judge(case, wanted, target, path)._replace(seconds=seconds)


def _torchs_pte(module, example, dynamic_shapes):
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    program = torch.export.export(module, example, dynamic_shapes=dynamic_shapes)
    lowered = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])
    return lowered.to_executorch().buffer


def _judge(case, wanted, target, path):
    try:
        run = RUNTIMES[target](path)
    except Exception as error:  # the runtimes' errors share no class
        return Result(FAILS, f"does not load: {_words(error)}")
    result = Result(RIGHT)
    for size, outputs in zip(case.sizes(), wanted, strict=True):
        try:
            got = run(case.tensors(size))
            if not (_same(got, outputs, TOLERANCE) or _same_as_in_float64(got, case, size)):
                return Result(WRONG, f"at {size}")
        except Exception as error:
            result = Result(FAILS, f"at {size}: {_words(error)}")
    return result


def _same_as_in_float64(got, case, size):
    """Where a model unpools by the places of maxima, torch's own rounding may pick another one."""
    tensors = [x.double() if x.is_floating_point() else x for x in case.tensors(size)]
    try:
        return _same(got, _arrays(case.module().double()(tensors)), TOLERANCE)
    except RuntimeError:  # a model that makes float32 tensors of its own
        return False


def _same(got, wanted, share):
    return len(got) == len(wanted) and all(
        have.shape == want.shape and np.allclose(have, want, share, share * np.abs(want).mean())
        for have, want in zip(got, wanted, strict=True)
    )


def _arrays(tensors):
    return [x.numpy().copy() for x in tensors]


def _words(error):
    return " ".join(str(error).split())[:400]
