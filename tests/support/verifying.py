"""Verify a converted model in a worker that the tests share."""

from support import runtimes

from anypad.verify import loop
from anypad.verify.modules.reference import CapturedReference


def verified(built, runtime=None):
    source = built.source
    reference = CapturedReference(source.captured, source.examples, source.reference)
    return loop.verify(reference, runtime or built, built.report, runtimes.worker("onnxruntime"))
