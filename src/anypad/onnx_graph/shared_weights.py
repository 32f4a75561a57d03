"""Write several ONNX models that read their weights from one data file."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from anypad.onnx_graph import external_data
from anypad.onnx_graph.protos import copy_of

# Runtimes read shapes and other small operands only from the graph.
_SMALLEST_SHARED = 1024
_SAVED_WITH = "anypad.weights"


def write(models: Mapping[Path, onnx.ModelProto], data: Path) -> None:
    """Tensors with the same bytes are stored once."""
    places: dict[bytes, tuple[int, int]] = {}
    with data.open("xb") as file:
        for path, original in models.items():
            model = copy_of(original)
            for tensor in model.graph.initializer:
                raw = tensor.raw_data
                if len(raw) < _SMALLEST_SHARED:
                    continue
                digest = hashlib.sha256(raw).digest()
                if digest not in places:
                    places[digest] = external_data.append(file, [raw], len(raw))
                external_data.point_at(tensor, data.name, *places[digest])
            model.metadata_props.add(key=_SAVED_WITH, value=data.name)
            path.write_bytes(model.SerializeToString())


def is_part_of(file: Path, data_name: str) -> bool:
    """Whether the file is a model that `write` saved with this data file."""
    try:
        entries = onnx.load(file, "protobuf", load_external_data=False).metadata_props
    except (OSError, DecodeError):
        return False
    return any((entry.key, entry.value) == (_SAVED_WITH, data_name) for entry in entries)
