"""Convert the padding inside torch's window operators, where coremltools gets it wrong."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from anypad.core.spec import PadSpec, spec_of_pairs
from anypad.core.windows import Window
from anypad.targets.coreml.hooks import TorchNode, Var, mb, promoted

ZeroPad: TypeAlias = Callable[[TorchNode, Var, PadSpec], Var]

_CONV = "input weight bias stride padding"
_CONVOLUTIONS = {
    **dict.fromkeys(
        ("convolution", "_convolution"), f"{_CONV} dilation transposed output_padding groups"
    ),
    **dict.fromkeys(
        ("conv_transpose1d", "conv_transpose2d.input", "conv_transpose3d.input"),
        f"{_CONV} output_padding groups dilation",
    ),
}
_POOL = "input kernel_size stride padding"
_POOLS = {
    **{
        f"max_pool{rank}d{more}": f"{_POOL} dilation ceil_mode"
        for rank in "123"
        for more in ("", "_with_indices")
    },
    **{f"avg_pool{rank}d": f"{_POOL} ceil_mode count_include_pad divisor" for rank in "123"},
}


def window_ops(zero_pad: ZeroPad) -> dict[str, Callable[[TorchNode], None]]:
    def bound(convert: Callable[..., None], names: str) -> Callable[[TorchNode], None]:
        return lambda node: convert(node, _named(node, names), zero_pad)

    return {
        **{kind: bound(_convolution, names) for kind, names in _CONVOLUTIONS.items()},
        **{kind: bound(_pool, names) for kind, names in _POOLS.items()},
    }


def _named(node: TorchNode, names: str) -> dict[str, Any]:
    given = dict(zip(names.split(), node.arguments(), strict=False))
    return {name: given[name] if name in given else node.keyword(name) for name in names.split()}


def _constant(given: dict[str, Any], name: str, default: Any) -> Any:
    return default if given.get(name) is None else getattr(given[name], "val", given[name])


def _each_axis(given: dict[str, Any], name: str, default: Any, rank: int) -> list[int]:
    listed = _constant(given, name, default)
    return list(np.broadcast_to(listed if np.size(listed) else default, rank).tolist())


def _convolution(node: TorchNode, given: dict[str, Any], zero_pad: ZeroPad) -> None:
    """MIL has no `output_padding`. It is that much less cropped, and past the crop it is zeros."""
    extras = _constant(given, "output_padding", 0)
    if not _constant(given, "transposed", True) or not np.any(extras):
        return node.convert_as_stock()
    x, weight = promoted(given["input"], given["weight"])
    rank, bias = weight.rank - 2, given["bias"]
    crops = np.array(_each_axis(given, "padding", 0, rank))
    ends = crops - _each_axis(given, "output_padding", 0, rank)
    even, grows = np.maximum(ends, 0), bool((ends < 0).any())
    y = mb.conv_transpose(
        x=x,
        weight=weight,
        pad_type="custom",
        pad=np.repeat(even, 2),
        strides=_each_axis(given, "stride", 1, rank),
        dilations=_each_axis(given, "dilation", 1, rank),
        groups=_constant(given, "groups", 1),
        **({} if bias is None or grows else {"bias": bias}),
    )
    y = zero_pad(node, y, _spatial((even - crops).tolist(), (even - ends).tolist()))
    if bias is not None and grows:
        y = mb.add(x=y, y=mb.reshape(x=bias, shape=[-1] + [1] * rank))
    return node.give(y)


def _pool(node: TorchNode, given: dict[str, Any], zero_pad: ZeroPad) -> None:
    """`ceil_mode` as more padding at the end, which is the same at every size.

    MIL's own has no rank 3, keeps an unpadded last window that starts past the data, and does not
    say what an average divides by there.
    """
    x, rank = given["input"], int(node.kind[len("max_pool")])
    plain = x.rank == rank + 2 and np.all(_constant(given, "dilation", 1) == np.int32(1))
    if not _constant(given, "ceil_mode", False) or not plain or given.get("divisor") is not None:
        return node.convert_as_stock()
    kernel = _each_axis(given, "kernel_size", 1, rank)
    before = _each_axis(given, "padding", 0, rank)
    strides = _each_axis(given, "stride", kernel, rank)
    after = [Window(k, s).rounded_up(p) for k, s, p in zip(kernel, strides, before, strict=True)]
    widths = np.stack([before, after], axis=1)
    options = {"kernel_sizes": kernel, "strides": strides, "pad_type": "custom"}
    if node.kind.startswith("max"):
        y = mb.max_pool(x=x, pad=widths.ravel(), **options)
        return node.give_values(y) if node.kind.endswith("indices") else node.give(y)
    if _constant(given, "count_include_pad", True) and any(before):
        # The padding counts in the divisor, and what rounding up adds does not.
        x, widths = zero_pad(node, x, _spatial(before, before)), widths - widths[:, :1]
    return node.give(
        mb.avg_pool(x=x, pad=widths.ravel(), exclude_padding_from_average=True, **options)
    )


def _spatial(before: list[int], after: list[int]) -> PadSpec:
    return spec_of_pairs(zip(before, after, strict=True), first=2)
