"""Operators that are written for one sample in terms of others, which have rules.

An operator that is in neither place gets torch's own decomposition, if it has one.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from anypad.program.masking.table import rewrite
from anypad.program.masking.values import Unsupported


def _spread(self: Tensor, dim: Any = None, **options: Any) -> Any:
    """The deviations from the mean, its axes, and the degrees of freedom."""
    dims = list(dim or range(self.ndim))
    correction = options.get("correction", options.get("unbiased"))
    count = math.prod(self.shape[each] for each in dims)
    degrees = count - (1 if correction is None else correction + 0)
    degrees = torch.sym_max(degrees, 0)  # type: ignore[no-untyped-call]
    wide = self.float() if self.itemsize < 4 else self
    return wide - wide.mean(dims, keepdim=True), dims, degrees


@rewrite("var")
def var(self: Tensor, keepdim: bool = False, **options: Any) -> Tensor:
    deviations, dims, degrees = _spread(self, **options)
    variance: Tensor = deviations.abs().square().sum(dims, keepdim) / degrees
    return variance.to(self.real.dtype)


@rewrite("std")
def std(self: Tensor, keepdim: bool = False, **options: Any) -> Tensor:
    deviations, dims, degrees = _spread(self, **options)
    # Like `std` and unlike a square root, a norm has a gradient at 0.
    length: Tensor = torch.linalg.vector_norm(deviations, 2, dims, keepdim)
    return (length / length.new_full((), degrees).sqrt()).to(self.real.dtype)


def _mean(self: Tensor, dim: Any = None, keepdim: bool = False, **options: Any) -> Tensor:
    return self.mean(dim, keepdim)


@rewrite("var_mean")
def var_mean(**arguments: Any) -> tuple[Tensor, Tensor]:
    return var(**arguments), _mean(**arguments)


@rewrite("std_mean")
def std_mean(**arguments: Any) -> tuple[Tensor, Tensor]:
    return std(**arguments), _mean(**arguments)


@rewrite("max")
def maximum(self: Tensor, other: Tensor) -> Tensor:
    return torch.maximum(self, other)


@rewrite("min")
def minimum(self: Tensor, other: Tensor) -> Tensor:
    return torch.minimum(self, other)


@rewrite("aminmax")
def extremes(self: Tensor, dim: Any, keepdim: bool) -> tuple[Tensor, Tensor]:
    dims = [] if dim is None else [dim]
    return self.amin(dims, keepdim), self.amax(dims, keepdim)


@rewrite("rms_norm")
def rms_norm(input: Tensor, normalized_shape: Any, weight: Any, eps: Any) -> Tensor:
    dims = list(range(-len(normalized_shape), 0))
    wide = input.float() if input.itemsize < 4 else input
    eps = torch.finfo(wide.dtype).eps if eps is None else eps
    result: torch.Tensor = wide * (wide.square().mean(dims, keepdim=True) + eps).rsqrt()
    return (result if weight is None else result * weight).to(input.dtype)


@rewrite("layer_norm")
def layer_norm(
    input: Tensor, normalized_shape: Any, weight: Any, bias: Any, eps: float, **options: Any
) -> Tensor:
    wide = input.float() if input.itemsize < 4 else input
    centered = wide - wide.mean(list(range(-len(normalized_shape), 0)), keepdim=True)
    result = rms_norm(centered, normalized_shape, weight, eps)
    return (result if bias is None else result + bias).to(input.dtype)


@rewrite("native_layer_norm")
def decomposed_layer_norm(**arguments: Any) -> tuple[Tensor, None, None]:
    return functional.layer_norm(**arguments), None, None


@rewrite("linear")
def linear(input: Tensor, weight: Tensor, bias: Any) -> Tensor:
    product = input @ weight.t()
    return product if bias is None else product + bias


@rewrite("addmm baddbmm addmv")
def add_product(self: Tensor, beta: Any, alpha: Any, **factors: Tensor) -> Tensor:
    left, right = factors.values()
    product = left @ right if alpha == 1 else left @ right * alpha
    return product if beta == 0 else torch.add(product, self, alpha=beta)


@rewrite("cdist")
def distances(x1: Tensor, x2: Tensor, p: float, **options: Any) -> Any:
    return torch.linalg.vector_norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p, -1)


@rewrite("istft")
def istft(self: Tensor, n_fft: int, normalized: bool, center: bool, **options: Any) -> Tensor:
    if options["return_complex"] or self.shape[-2] != n_fft // 2 + 1:
        raise Unsupported("its spectrum is not one-sided")
    hop, width = options["hop_length"] or n_fft // 4, options["win_length"] or n_fft
    window = options["window"]
    if window is None:
        window = torch.ones(width, dtype=self.dtype.to_real(), device=self.device)
    window = functional.pad(window, ((n_fft - width) // 2, (n_fft - width + 1) // 2)).unsqueeze(-1)
    frames = torch.fft.irfft(self, n_fft, -2, "ortho" if normalized else "backward") * window
    total = n_fft + hop * (self.shape[-1] - 1)
    start = n_fft // 2 if center else 0
    length = total - 2 * start if options["length"] is None else options["length"]

    def overlapped(columns: Tensor, fill: float) -> Tensor:
        signal = functional.fold(columns, (1, total), (1, n_fft), stride=(1, hop)).flatten(-3)
        return functional.pad(signal, (-start, start + length - total), value=fill)

    return overlapped(frames, 0) / overlapped(window.square().expand(-1, self.shape[-1]), 1)
