"""A model's files, written all together or not at all."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from anypad.core.errors import PadError
from anypad.core.termination import unwinding_on_termination
from anypad.targets import Profile


def check_destination(profile: Profile, path: str | os.PathLike[str]) -> None:
    """Raise PadError if the model must not, or plainly cannot, be written there."""
    out = Path(path)
    if profile.suffixes and out.suffix not in profile.suffixes:
        cause = f"the name must end in {' or '.join(profile.suffixes)}"
    elif not os.path.isdir(out.parent):
        cause = f"there is no folder {str(out.parent)!r}; create it first"
    elif os.path.exists(out) and not _is_model(out):
        cause = "something other than a model is there; choose another name"
    else:
        return
    raise PadError(f"cannot write {str(out)!r}: {cause}")


def _is_model(path: Path) -> bool:
    """A Core ML package is a folder."""
    return os.path.isfile(path / "Manifest.json" if path.suffix == ".mlpackage" else path)


@unwinding_on_termination()
def save_whole(out: Path, write: Callable[[Path], object]) -> list[Path]:
    """`write` puts a model at a path, perhaps with other files beside it. Returns them all."""
    try:
        with tempfile.TemporaryDirectory(prefix=".anypad-", dir=out.parent) as folder:
            (new := Path(folder, "new")).mkdir()
            (old := Path(folder, "old")).mkdir()
            write(new / out.name)
            names = sorted(os.listdir(new), key=out.name.__ne__)
            _swap(names, new, old, out.parent)
    except OSError as error:
        raise PadError(f"cannot write {str(out)!r}: {error.strerror or error}") from None
    return [out.with_name(name) for name in names]


def _swap(names: list[str], new: Path, old: Path, home: Path) -> None:
    """Every old file goes first, so that an old graph never meets new weights."""
    taken = [name for name in names if os.path.lexists(home / name)]
    for name in taken:
        if (home / name).is_dir() and not (new / name).is_dir():
            raise PadError(f"cannot write {str(home / name)!r}: it is a folder; move it away")
    moves = [(home / name, old / name) for name in taken]
    moves += [(new / name, home / name) for name in reversed(names)]
    try:
        for source, destination in moves:
            source.rename(destination)
    except BaseException:
        for source, destination in reversed(moves):
            if os.path.lexists(destination) and not os.path.lexists(source):
                destination.rename(source)
        raise
