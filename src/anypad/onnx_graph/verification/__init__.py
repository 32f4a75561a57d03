"""Run a fixed model on its real target, against what the original means."""

from anypad.onnx_graph.verification.verdicts import verify

__all__ = ["verify"]
