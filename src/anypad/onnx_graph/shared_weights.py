"""Write several ONNX models that read their weights from one data file."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx.external_data_helper import set_external_data

from anypad.onnx_graph.protos import copy_of

# Runtimes map a tensor straight from the file if it starts on a page, and read shapes and other
# small operands only from the graph.
_PAGE = 4096
_SMALLEST_SHARED = 1024
_SAVED_WITH = "anypad.weights"


def write(models: Mapping[Path, onnx.ModelProto], data: Path) -> None:
    """Tensors with the same bytes are stored once."""
    offsets: dict[bytes, int] = {}
    with data.open("xb") as file:
        for path, original in models.items():
            model = copy_of(original)
            for tensor in model.graph.initializer:
                raw = tensor.raw_data
                if len(raw) < _SMALLEST_SHARED:
                    continue
                digest = hashlib.sha256(raw).digest()
                if digest not in offsets:
                    file.write(bytes(-file.tell() % (_PAGE if len(raw) >= _PAGE else 64)))
                    offsets[digest] = file.tell()
                    file.write(raw)
                set_external_data(tensor, data.name, offsets[digest], len(raw))
                tensor.ClearField("raw_data")
            model.metadata_props.add(key=_SAVED_WITH, value=data.name)
            path.write_bytes(model.SerializeToString())


def is_part_of(file: Path, data_name: str) -> bool:
    """Whether the file is a model that `write` saved with this data file."""
    try:
        entries = onnx.load(file, "protobuf", load_external_data=False).metadata_props
    except (OSError, DecodeError):
        return False
    return any((entry.key, entry.value) == (_SAVED_WITH, data_name) for entry in entries)
