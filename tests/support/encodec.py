"""The encoder of transformers' EnCodec, with random weights and, as TVM has none, no LSTM."""

import io
import warnings

import onnx
import torch


def encoder():
    from transformers.models.encodec import modeling_encodec as encodec

    torch.manual_seed(0)
    module = encodec.EncodecEncoder(encodec.EncodecConfig()).eval()
    kept = (layer for layer in module.layers if not isinstance(layer, encodec.EncodecLSTM))
    module.layers = torch.nn.ModuleList(kept)
    return module


def export(module):
    options = {"input_names": ["x"], "dynamic_axes": {"x": {2: "n"}}, "dynamo": False}
    with warnings.catch_warnings(action="ignore"):
        file = io.BytesIO()
        torch.onnx.export(module, (torch.randn(1, 1, 24000),), file, **options)
    return onnx.load_from_string(file.getvalue())
