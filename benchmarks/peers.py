"""Each peer's way to do a case, with all set-up done beforehand."""

from collections.abc import Callable
from functools import partial
from typing import Any

import cv2
import jax
import numpy as np
import onnx
import onnxruntime
import torch
from numpy.typing import NDArray

from benchmarks.cases import TORCH_MODES, Case
from benchmarks.timing import Call

jax.config.update("jax_enable_x64", True)

_OPENCV_MODES = {
    "constant": cv2.BORDER_CONSTANT,
    "edge": cv2.BORDER_REPLICATE,
    "reflect": cv2.BORDER_REFLECT_101,
    "wrap": cv2.BORDER_WRAP,
}


def peers(case: Case, x: NDArray[Any], threads: int) -> dict[str, Call]:
    calls: dict[str, Call] = {
        "NumPy": partial(np.pad, x, case.widths, case.mode),
        "torch": _torch(case, x),
        "ONNX Runtime": _onnx_runtime(case, x, threads),
        "JAX": _jax(case, x),
    }
    if case.is_image or x.ndim == 2:
        (top, bottom), (left, right) = case.widths[:2]
        border = _OPENCV_MODES[case.mode]
        calls["OpenCV"] = partial(cv2.copyMakeBorder, x, top, bottom, left, right, border)
    return calls


def torch_pad(case: Case) -> Callable[[torch.Tensor], torch.Tensor]:
    """F.pad, for a tensor whose last axes are the case's from its first padded one."""
    flat, mode = case.torch_widths, TORCH_MODES.get(case.mode, case.mode)
    return lambda x: torch.nn.functional.pad(x, flat, mode)


def _torch(case: Case, x: NDArray[Any]) -> Call:
    tensor = torch.from_numpy(x)
    if case.mode != "constant" and case.is_image:
        tensor = tensor[None].movedim(3, 1)  # channels_last, with no copy
        case = Case(case.name, case.shape[:2], case.dtype, case.mode, case.padded)
    elif case.mode != "constant" and 0 in case.padded:
        tensor = tensor[None]
    return partial(torch_pad(case), tensor)


def _onnx_runtime(case: Case, x: NDArray[Any], threads: int) -> Call:
    tensor = {"float32": "float", "float64": "double"}.get(case.dtype, case.dtype)
    pads = ", ".join(str(pair[side]) for side in (0, 1) for pair in case.widths)
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 19]>
        pad ({tensor}{list(x.shape)} x) => ({tensor}[{", ".join("?" * x.ndim)}] y)
        <int64[{2 * x.ndim}] pads = {{{pads}}}>
        {{ y = Pad <mode = "{case.mode}"> (x, pads) }}
    """)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return partial(session.run, None, {"x": x})


def _jax(case: Case, x: NDArray[Any]) -> Call:
    compiled = jax.jit(partial(jax.numpy.pad, pad_width=case.widths, mode=case.mode))
    on_device = jax.device_put(x)
    return lambda: compiled(on_device).block_until_ready()
