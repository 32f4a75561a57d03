"""Pad Dask arrays lazily. The data's chunks stay as they are, and borders get new ones."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, assert_never

import dask
import dask.array as da
import numpy as np
from dask.utils import parse_bytes

from anypad.arrays import backend_for
from anypad.arrays.narrowing import narrow
from anypad.arrays.validation import check_unread_fill
from anypad.core.errors import PadError
from anypad.core.fills import fill_shape, numpy_fill
from anypad.core.sizes import INTEGERS, Size
from anypad.core.spec import AxisPad, PadSpec

sizes = INTEGERS

# A border's chunks are as long as the data's, unless that would take more of them than this.
_FEW_CHUNKS = 128


def shape(x: Any) -> tuple[Size, ...]:
    if math.isnan(x.size):
        raise PadError(f"the shape {x.shape} is not fully known; call compute_chunk_sizes() first")
    return tuple(map(int, x.shape))


def pad(x: Any, spec: PadSpec, fills: Sequence[Any], out: Any = None) -> Any:
    if out is not None:
        raise TypeError("a Dask array is lazy; leave out out=, and use dask.array.store")
    padded = spec.output_shape(shape(x))
    cast = [_fill(fill, x, spec) for fill in fills]
    if 0 in padded:
        return da.empty_like(x, shape=padded, chunks=-1)
    narrowed = narrow(spec, shape(x))
    x = without_empty_chunks(narrowed.read(x, da.concatenate).astype(x.dtype)).copy()
    for axis_pad in narrowed.spec.active:
        x = _pad_axis(x, axis_pad, cast)
    return x


def without_empty_chunks(x: Any) -> Any:
    """Dask loses elements when it flips an axis that has an empty chunk, as a filter leaves."""
    return x.rechunk([tuple(filter(None, chunks)) or (0,) for chunks in x.chunks])


def stack(arrays: Sequence[Any]) -> Any:
    return da.stack(arrays)


def trues(like: Any, shape: Sequence[Size]) -> Any:
    return da.ones_like(like, bool, shape=tuple(shape), chunks="auto")


def _fill(value: Any, x: Any, spec: PadSpec) -> Any:
    if not isinstance(value, da.Array):
        return da.from_array(numpy_fill(value, x.dtype, spec, x.shape), -1)
    if value.dtype != x.dtype:
        check_unread_fill(value.dtype, x.dtype)
    return value.astype(x.dtype).reshape(fill_shape(value.shape, spec, x.shape))


def _pad_axis(x: Any, pad: AxisPad, fills: Sequence[Any]) -> Any:
    if pad.interior and x.shape[pad.axis] > 1:
        x = _spread(x, pad, fills[pad.fills[0]])
    length = x.shape[pad.axis]
    start, stop = (0, length) if pad.mode == "constant" else pad.window(length)
    window = _cut(x, pad.axis, start, stop)
    # The positions of the result, counted from the start of the window.
    first, last, size = -pad.before - start, length + pad.after - start, stop - start
    parts = []
    if first < 0:
        parts.append(_border(window, pad.side(0), fills, first, min(last, 0)))
    if max(first, 0) < min(last, size):
        parts.append(_cut(window, pad.axis, max(first, 0), min(last, size)))
    if last > size:
        parts.append(_border(window, pad.side(1), fills, max(first, size), last))
    return da.concatenate(parts, pad.axis).astype(x.dtype)


def _border(window: Any, pad: AxisPad, fills: Sequence[Any], first: int, last: int) -> Any:
    """Positions `first` to `last`, all on one side of the window."""
    axis, size, width = pad.axis, window.shape[pad.axis], last - first
    side = 0 if first < 0 else 1
    step = _chunk_length(window, axis, width)
    match pad.mode:
        case "constant":
            return _stretch(fills[pad.fills[side]], window, axis, width, step)
        case "edge":
            edge = size - 1 if side else 0
            period = _cut(window, axis, edge, edge + 1)
        case "wrap":
            period = window
        case "reflect":
            period = _with_mirror(window, _cut(window, axis, 1, size - 1), axis)
        case "symmetric":
            period = _with_mirror(window, window, axis)
        case _:
            assert_never(pad.mode)
    cycle = period.shape[axis]
    first %= cycle
    if width > cycle and step >= 2 * cycle:
        period = _in_blocks(
            period.rechunk({axis: -1}), AxisPad(axis, 0, (step // cycle - 1) * cycle, "wrap")
        )
    elif width > cycle:
        period = period.rechunk({axis: step})
    count = -(-(first + width) // period.shape[axis])
    return _cut(da.concatenate([period] * count, axis), axis, first, first + width)


def _chunk_length(x: Any, axis: int, width: int) -> int:
    across = math.prod(n for i, n in enumerate(x.chunksize) if i != axis) * x.dtype.itemsize
    most = parse_bytes(dask.config.get("array.chunk-size")) // max(across, 1)
    return int(max(x.chunksize[axis], min(-(-width // _FEW_CHUNKS), most), 1))


def _stretch(source: Any, like: Any, axis: int, width: int, step: int) -> Any:
    """`source` broadcast to `width` along the axis, and chunked as `like` is across it."""
    source = source[(None,) * (like.ndim - source.ndim)]
    source = _chunked_as(like, source)
    lengths = [width if i == axis else n for i, n in enumerate(like.shape)]
    chunks = [step if i == axis else own for i, own in enumerate(like.chunks)]

    def stretched(part: Any) -> Any:
        # A broadcast block is read-only, and user code often writes to its blocks.
        return da.broadcast_to(part, lengths, tuple(chunks)).map_blocks(np.copy, meta=part._meta)

    if not any(np.ma.isMaskedArray(each._meta) for each in (source, like)):
        return stretched(source)
    # Dask's broadcast drops a mask.
    return da.ma.masked_array(
        stretched(da.ma.getdata(source)), stretched(da.ma.getmaskarray(source))
    )


def _spread(x: Any, pad: AxisPad, fill: Any) -> Any:
    """Put the interior fills between the elements."""
    axis, stride = pad.axis, pad.interior + 1
    x = x.rechunk({axis: max(_chunk_length(x, axis, pad.spread(x.shape[axis])) // stride, 1)})
    spread = _in_blocks(x, replace(pad, before=0, after=pad.interior, fills=(0, 0)), fill)
    return _cut(spread, axis, 0, pad.spread(x.shape[axis]))


def _in_blocks(x: Any, pad: AxisPad, *fills: Any) -> Any:
    """Apply the pad to each chunk separately."""
    chunks = list(x.chunks)
    chunks[pad.axis] = tuple(pad.output_length(n) for n in chunks[pad.axis])
    aligned = [_chunked_as(x, fill) for fill in fills]
    return da.map_blocks(_pad_block, x, *aligned, pad=pad, chunks=tuple(chunks), meta=x._meta)


def _chunked_as(x: Any, fill: Any) -> Any:
    """A fill with the chunks of `x`, on the axes that it does not broadcast over."""
    pairs = zip(x.chunks, fill.shape, strict=False)
    return fill.rechunk([chunks if length > 1 else 1 for chunks, length in pairs])


def _pad_block(block: Any, *fills: Any, pad: AxisPad) -> Any:
    return backend_for(block).pad(block, PadSpec((pad,)), fills)


def _with_mirror(window: Any, part: Any, axis: int) -> Any:
    return da.concatenate([window, da.flip(part, axis)], axis)


def _cut(x: Any, axis: int, start: int, stop: int) -> Any:
    return x[(*[slice(None)] * axis, slice(start, stop))]
