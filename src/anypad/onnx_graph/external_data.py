"""Read and write the bytes of tensors that an ONNX model keeps in a file beside it."""

import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import onnx
import onnx_ir as ir

from anypad.core.errors import PadError, brief

_CHUNK = 2**22
PAGE = 4096


class Span(NamedTuple):
    """Where one tensor's bytes lie."""

    file: Path
    offset: int
    length: int


def embedded(tensor: onnx.TensorProto, folder: Path | None) -> onnx.TensorProto:
    """The tensor itself, or a copy that holds its external data."""
    if tensor.data_location != onnx.TensorProto.EXTERNAL:
        return tensor
    data = b"".join(chunks(span_of(tensor, folder)))
    return onnx.TensorProto(
        name=tensor.name, dims=tensor.dims, data_type=tensor.data_type, raw_data=data
    )


def span_of(tensor: onnx.TensorProto, folder: Path | None) -> Span:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = os.fsdecode(entries.get("location", ""))
    what = f"the data file {brief(location)} of tensor {brief(tensor.name)}"
    if folder is None:
        raise PadError(f"{what} cannot be found from a model in memory; give the model's path")
    if os.path.isabs(location) or os.path.normpath(location).split(os.sep)[0] == os.pardir:
        raise PadError(f"{what} is outside the model's folder; save the data beside the model")
    file = folder / location
    if not os.path.isfile(file):
        raise PadError(f"{what} is missing; put it beside the model")
    try:
        needed = -(-math.prod(tensor.dims) * ir.DataType(tensor.data_type).bitwidth // 8)
        offset, length = int(entries.get("offset") or 0), int(entries.get("length") or needed)
    except (TypeError, ValueError):
        offset = length = needed = -1
    if offset < 0 or not 0 <= needed <= length:
        raise PadError(f"{what} has a wrong offset, length or type; export the model again")
    size = file.stat().st_size
    if size < offset + length:
        raise PadError(
            f"{what} has {size:,} bytes, but {offset + length:,} are needed; copy it again"
        )
    return Span(file, offset, length)


def chunks(span: Span) -> Iterator[bytes]:
    with span.file.open("rb") as file:
        file.seek(span.offset)
        for done in range(0, span.length, _CHUNK):
            size = min(_CHUNK, span.length - done)
            chunk = file.read(size)
            if len(chunk) < size:
                raise PadError(f"{span.file.name!r} shrank while it was read")
            yield chunk


def append(file: BinaryIO, parts: Iterable[bytes], length: int) -> tuple[int, int]:
    """Write one tensor's bytes, and return their offset and length."""
    # Runtimes map large tensors straight from the file, if they start on a page.
    file.write(bytes(-file.tell() % (PAGE if length >= PAGE else 64)))
    offset = file.tell()
    file.writelines(parts)
    return offset, length


def point_at(tensor: onnx.TensorProto, location: str, offset: int, length: int) -> None:
    """Make the tensor refer to those bytes, and drop its own."""
    tensor.ClearField("raw_data")
    tensor.ClearField("external_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))
