"""Run a model on a real runtime, in a worker process that the tests share.

outputs = runtimes.run("tvm", model, {"x": x})  # raises RuntimeFailure on a refusal or a crash
"""

import atexit
import functools
import signal

from anypad.onnx_graph import files
from anypad.onnx_graph.reference.evaluator import Evaluator
from anypad.onnx_graph.reference.graphs import inlined
from anypad.targets import onnx_backends, target_named
from anypad.verify.onnx_files.reference import verify_file
from anypad.verify.onnx_files.runtime import package_of, run_model
from anypad.verify.worker import Failure, Worker

RUNTIMES = ("onnxruntime", "openvino", "tvm")
_MOST_CPU_SECONDS = 5


class RuntimeFailure(Exception):
    pass


@functools.cache
def worker(runtime):
    started = Worker(time_limit=300)
    atexit.register(started.__exit__)
    return started


def _run_or_die(*arguments):
    """QNN's compiler loops forever on some models. Time on the CPU does not depend on the load."""
    signal.setitimer(signal.ITIMER_PROF, _MOST_CPU_SECONDS)
    try:
        yield from run_model(*arguments)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def run_each(runtime, model, feeds):
    """A list of outputs for each feed, from one compilation. `model` is a proto or a path."""
    load = next(each.load for each in onnx_backends().values() if each.runtime == runtime)
    job = _run_or_die if runtime == "onnxruntime_qnn" else run_model
    results = list(worker(runtime).stream(job, load, files.load(model), list(feeds)))
    for result in results:
        if isinstance(result, Failure):
            raise RuntimeFailure(f"{runtime}: {result.message}")
    return results


def run(runtime, model, feed):
    return run_each(runtime, model, [feed])[0]


def verify(original, fixed=None, target="onnxruntime", **options):
    """`anypad.onnx.verify`, in a worker that the tests share."""
    models = files.load(original), files.load(original if fixed is None else fixed)
    backend = target_named(target).backend()
    return verify_file(*models, backend, worker(package_of(backend)), **options)


def meaning(model, feed):
    """The outputs by ONNX's meaning, also where ONNX Runtime refuses a pad."""
    return Evaluator(inlined(files.load(model))).run(feed).outputs
