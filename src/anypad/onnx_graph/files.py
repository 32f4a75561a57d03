"""ONNX models on disk: read without their external weights, and written with them."""

import contextlib
import itertools
import os
import stat
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import onnx
from google.protobuf.message import DecodeError, EncodeError

from anypad import saving
from anypad.core.errors import PadError
from anypad.onnx_graph import external_data
from anypad.onnx_graph.protos import copy_of, external_tensors, tensors, with_valid_text

_LARGEST_PROTO = 2**31 - 1
_OTHER_FORMATS = {
    b"version https://git-lfs": "a Git LFS pointer, not the model; run `git lfs pull`",
    b"PK\x03\x04": "a zip archive, such as a torch file; unpack it, or export the model to ONNX",
    b"\x80": "a pickle, such as a torch file; export the model to ONNX",
    b"\x1f\x8b": "compressed with gzip; unpack it",
    b"<": "text, such as a web page; give the binary ONNX file",
}


@dataclass(frozen=True)
class Loaded:
    """A model without its external weights. Derive another with `dataclasses.replace`."""

    proto: onnx.ModelProto
    folder: Path | None = None
    """Where its external data lies. None for a model that was given in memory."""
    sources: tuple[Path, ...] = ()
    """The file that it was read from, then its data files."""


Source: TypeAlias = onnx.ModelProto | Loaded | str | os.PathLike[str]


def load(source: Source) -> Loaded:
    """Read a model, and make sure that its external data is there. Raises PadError."""
    if isinstance(source, Loaded):
        return source
    if isinstance(source, onnx.ModelProto):
        if _missing_part(source):
            raise PadError(f"the model has no {_missing_part(source)}")
        return Loaded(with_valid_text(source))
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"a model is an onnx.ModelProto or a path, not a {type(source).__name__}")
    path = Path(source).absolute()
    try:
        proto = with_valid_text(_parse(path))
        return Loaded(proto, path.parent, (path, *_data_files(proto, path)))
    except (OSError, ValueError) as error:
        raise PadError(f"cannot read {os.fspath(source)!r}: {_cause(error)}") from None


def save(loaded: Loaded, path: saving.FilePath, inputs: Collection[Path] = ()) -> list[Path]:
    """Write the model, with its external weights in one file beside it. Returns what it wrote.

    None of `inputs` is replaced. A model saved over its own file keeps its data files.
    """
    check_destination(loaded, path, inputs)
    out = Path(path)

    def write(draft: Path) -> None:
        try:
            _write(loaded, out, draft, inputs)
        except ValueError as error:
            raise saving.cannot_write(out, str(error)) from None

    return saving.save(
        out, write, inputs=inputs, is_earlier_output=lambda file: _is_data_of(out, file)
    )


def check_destination(
    loaded: Loaded | None, path: saving.FilePath, inputs: Collection[Path] = ()
) -> None:
    """Raise PadError if `save` must not, or plainly cannot, write there."""
    saving.check_destination(path, inputs=inputs)
    out = Path(path)
    if loaded is not None and any(saving.same_file(out, file) for file in loaded.sources[1:]):
        raise saving.cannot_write(path, "it holds the model's weights; choose another name")
    # An ONNX file may have any name, so a slip of the hand could name a checkpoint.
    if out.suffix.lower() != ".onnx" and out.exists() and out.stat().st_size:
        try:
            _parse(out)
        except (OSError, PadError):
            cause = "something other than an ONNX model is there; choose another name"
            raise saving.cannot_write(path, cause) from None


def sendable(model: Loaded, path: Path) -> Loaded:
    """A model that is over 2 GB in memory reaches a worker through the disk."""
    return model if serialize(model.proto) else load(save(model, path)[0])


def is_source(loaded: Loaded, path: Path) -> bool:
    """Whether the model was read from this file, under any name."""
    return bool(loaded.sources) and saving.same_file(path, loaded.sources[0])


def serialize(proto: onnx.ModelProto) -> bytes | None:
    """The model's bytes, or None if they are more than one protobuf message can hold."""
    with contextlib.suppress(EncodeError, ValueError):
        data: bytes = proto.SerializeToString()
        if len(data) <= _LARGEST_PROTO:
            return data
    return None


def _parse(path: Path) -> onnx.ModelProto:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe or a device"
        raise PadError(f"it is {kind}; give the model's .onnx file")
    if not status.st_size:
        raise PadError("the file is empty; export or download the model again")
    if status.st_size > _LARGEST_PROTO:
        raise PadError("it is over 2 GB, which no ONNX file is; give the model, not its weights")
    data = path.read_bytes()
    for start, kind in _OTHER_FORMATS.items():
        if data.startswith(start):
            raise PadError(f"it is {kind}")
    try:
        proto = onnx.load_model_from_string(data)
    except DecodeError as error:
        if "depth" in str(error).lower():
            raise PadError("its graphs nest deeper than protobuf reads (about 30)") from None
    else:
        if not _missing_part(proto):
            return proto
    # Every writer starts with field 1, the IR version.
    if data.startswith(b"\x08"):
        raise PadError("the file is truncated or damaged; export or download the model again")
    raise PadError("it is not an ONNX model; give a binary .onnx file")


def _missing_part(proto: onnx.ModelProto) -> str:
    if not proto.HasField("graph"):
        return "graph"
    if proto.ir_version <= 0:
        return "IR version"
    return "opset" if proto.ir_version >= 3 and not proto.opset_import else ""


def _data_files(proto: onnx.ModelProto, path: Path) -> list[Path]:
    # A model hub's cache links the model and its data into one other folder.
    homes = path.parent.resolve(), path.resolve().parent
    found: dict[Path, None] = {}
    for tensor in external_tensors(proto):
        file = external_data.span_of(tensor, path.parent).file
        if file not in found and not any(file.resolve().is_relative_to(home) for home in homes):
            raise PadError(
                f"its data file {file.name!r} is a link that leaves the model's folder; "
                "copy the data beside the model"
            )
        found[file] = None
    return list(found)


def _write(loaded: Loaded, out: Path, draft: Path, inputs: Collection[Path]) -> None:
    """Write at `draft` what is to stand at `out`."""
    needs_data_file = any(external_tensors(loaded.proto)) and not _keeps_its_data(loaded, out)
    data = None if needs_data_file else serialize(loaded.proto)
    if data is None:
        data = _write_data_file(loaded, draft.with_name(_data_name(loaded, out, inputs)))
    draft.write_bytes(data)


def _keeps_its_data(loaded: Loaded, out: Path) -> bool:
    # Runtimes follow a link out of the folder only for a model that is such a link itself.
    home = out.parent.resolve()
    return (
        loaded.folder is not None
        and is_source(loaded, out)
        and saving.same_file(home, loaded.folder)
        and all(file.resolve().is_relative_to(home) for file in loaded.sources[1:])
    )


def _write_data_file(loaded: Loaded, path: Path) -> bytes:
    """Returns the bytes of a model that refers to this file for its weights."""
    proto = copy_of(loaded.proto)
    too_large = serialize(proto) is None
    placed: dict[external_data.Span, tuple[int, int]] = {}
    with path.open("xb") as file:
        for tensor in tensors(proto):
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                span = external_data.span_of(tensor, loaded.folder)
                if span not in placed:
                    placed[span] = external_data.append(
                        file, external_data.chunks(span), span.length
                    )
                external_data.point_at(tensor, path.name, *placed[span])
            elif too_large:
                raw = tensor.raw_data
                if len(raw) >= external_data.PAGE:
                    place = external_data.append(file, [raw], len(raw))
                    external_data.point_at(tensor, path.name, *place)
    data = serialize(proto)
    if data is None:
        raise PadError("the model is over 2 GB without its raw weights")
    return data


def _data_name(loaded: Loaded, out: Path, inputs: Collection[Path]) -> str:
    """`OUT.data`, unless that is any file but the weights of the model being replaced."""
    own = (
        external_data.span_of(tensor, loaded.folder).file
        for tensor in external_tensors(loaded.proto)
    )
    needed = {*inputs, *loaded.sources, *own}

    def is_free(path: Path) -> bool:
        if not os.path.lexists(path):
            return True
        is_needed = any(saving.same_file(path, file) for file in needed)
        return not is_needed and _is_data_of(out, path)

    numbered = (f"{out.name}.{number}.data" for number in itertools.count(1))
    names = itertools.chain([f"{out.name}.data"], numbered)
    return next(name for name in names if is_free(out.with_name(name)))


def _is_data_of(model: Path, file: Path) -> bool:
    try:
        return file.absolute() in load(model).sources[1:]
    except PadError:
        return False


def _cause(error: Any) -> str:
    return str(getattr(error, "strerror", None) or error)
