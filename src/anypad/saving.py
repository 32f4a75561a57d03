"""Save a model's files all together or not at all, and never over a file that must be kept."""

import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import TypeAlias

from anypad.core.errors import PadError
from anypad.core.termination import unwinding_on_termination

FilePath: TypeAlias = str | os.PathLike[str]


def check_destination(
    path: FilePath, suffixes: Sequence[str] = (), inputs: Collection[Path] = ()
) -> None:
    """Raise PadError if a model must not, or plainly cannot, be written there.

    `inputs` are the files that the model was made from.
    """
    out = Path(path)
    is_package = out.suffix == ".mlpackage"  # the one kind of model that is a folder
    if os.path.basename(path) in ("", ".") and not is_package:
        cause = "it is a folder; give the name of a file"
    elif suffixes and out.suffix not in suffixes:
        cause = f"the name must end in {' or '.join(suffixes)}"
    elif not os.path.isdir(out.parent):
        cause = f"there is no folder {str(out.parent)!r}; create it first"
    elif _holds_any(out, inputs):
        cause = "it is an input; choose another name"
    elif is_package and os.path.exists(out) and not os.path.isfile(out / "Manifest.json"):
        cause = "something other than a model is there; choose another name"
    elif not is_package and os.path.exists(out) and not os.path.isfile(out):
        cause = "it is a folder or a device; give the name of a file"
    else:
        return
    raise cannot_write(path, cause)


@unwinding_on_termination()
def save(
    path: FilePath,
    write: Callable[[Path], object],
    *,
    suffixes: Sequence[str] = (),
    inputs: Collection[Path] = (),
    is_earlier_output: Callable[[Path], bool] = lambda file: False,
) -> list[Path]:
    """Write a model, and return its files, with `path` first.

    Args:
        path: The name that the user gave.
        write: Writes the model to a path in an empty folder, perhaps with weights beside it.
        suffixes: How the name may end. With none, any name will do.
        inputs: Files that were read. None of them is replaced.
        is_earlier_output: Whether a file that stands where the weights go belongs to the model
            that is being replaced. The user did not name that file, so any other is kept.
    """
    check_destination(path, suffixes, inputs)
    out = Path(path)
    try:
        with tempfile.TemporaryDirectory(prefix=".anypad-", dir=out.parent) as folder:
            new, old = Path(folder, "new"), Path(folder, "old")
            new.mkdir()
            old.mkdir()
            write(new / out.name)
            weights = [out.with_name(name) for name in sorted(os.listdir(new)) if name != out.name]
            for file in weights:
                _check_unnamed(file, inputs, is_earlier_output)
            _flush(new)
            _swap([out, *weights], new, old)
    except OSError as error:
        raise cannot_write(path, error.strerror or str(error)) from None
    return [out, *weights]


def cannot_write(path: FilePath, cause: str) -> PadError:
    return PadError(f"cannot write {os.fspath(path)!r}: {cause}")


def same_file(a: Path, b: Path) -> bool:
    """Whether both exist and are one file, by whatever path or link."""
    try:
        return a.samefile(b)
    except (OSError, ValueError):
        return False


def _holds_any(path: Path, files: Iterable[Path]) -> bool:
    """Whether the path is one of the files, or a folder with one of them inside."""
    if not os.path.exists(path):
        return False
    places = [path, *path.rglob("*")] if path.suffix == ".mlpackage" else [path]
    return any(same_file(place, file) for file in files for place in places)


def _check_unnamed(
    file: Path, inputs: Collection[Path], is_earlier_output: Callable[[Path], bool]
) -> None:
    if not os.path.lexists(file):
        return
    if _holds_any(file, inputs):
        cause = "it is an input"
    elif not file.is_file() or not is_earlier_output(file):
        cause = "it is not part of a model that was saved under this name"
    else:
        return
    way_out = "move it away, or give the model another name"
    raise cannot_write(file, f"the model's weights would go there, but {cause}; {way_out}")


def _flush(folder: Path) -> None:
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb+") as file:
                os.fsync(file)


def _swap(files: list[Path], new: Path, old: Path) -> None:
    """Move the drafts from `new` into their places, and undo it all if a move fails."""
    for file in files:
        if file.is_file():
            shutil.copymode(file, new / file.name)
    if len(files) == 1 and (new / files[0].name).is_file():
        (new / files[0].name).replace(files[0])
        return
    # Several renames are not one step. The old graph goes first and the new one comes last, so
    # that a graph never meets another's weights.
    moves = [(file, old / file.name) for file in files if os.path.lexists(file)]
    moves += [(new / file.name, file) for file in reversed(files)]
    try:
        for source, destination in moves:
            source.rename(destination)
    except BaseException:
        for source, destination in reversed(moves):
            if os.path.lexists(destination) and not os.path.lexists(source):
                destination.rename(source)
        raise
