"""Build a torch module by running the user's code, and record which files that code reads."""

import contextlib
import functools
import importlib
import os
import sys
from collections.abc import Iterator, Sequence
from importlib import util
from pathlib import Path
from typing import Any

import torch

from anypad.conversion.builder_arguments import read_arguments
from anypad.core.errors import PadError, brief

_recordings: list[set[str]] = []


def load(place: str, arguments: Sequence[str]) -> torch.nn.Module:
    """The module at `FILE.py:NAME` or `package.module:NAME`, in evaluation mode."""
    where, _, name = (part.strip() for part in place.rpartition(":"))
    if not where or not all(part.isidentifier() for part in name.split(".")):
        raise PadError(f"cannot read {brief(place)}; write FILE.py:NAME or package.module:NAME")
    try:
        found = functools.reduce(getattr, name.split("."), _import(where))
        if callable(found) and (arguments or not isinstance(found, torch.nn.Module)):
            positional, keywords = read_arguments(arguments, found)
            found = found(*positional, **keywords)
    except PadError:
        raise
    except (Exception, SystemExit) as error:  # the user's code
        raise PadError(f"cannot load {brief(place)}: {type(error).__name__}: {error}") from None
    if not isinstance(found, torch.nn.Module):
        raise PadError(f"{brief(place)} gives a {type(found).__name__}, not a torch.nn.Module")
    return found.eval()


def files_named_in(place: str, arguments: Sequence[str]) -> set[Path]:
    """Whatever the command line gives the code that may be a file's name."""
    texts = [place.rpartition(":")[0], *arguments]
    texts += [text.partition("=")[2] for text in arguments]
    return {Path(os.path.expanduser(text.strip(" '\""))).absolute() for text in texts}


@contextlib.contextmanager
def recording_reads(files: set[Path]) -> Iterator[None]:
    """Add to `files` each one that Python opens to read, or imports, within the block.

    The working folder is put back afterwards, so that the command's relative paths still hold.
    """
    _listen()
    opened: set[str] = set()
    _recordings.append(opened)
    try:
        with contextlib.chdir(os.getcwd()):
            yield
    finally:
        _recordings.pop()
    files.update(map(Path, opened))


@functools.cache
def _listen() -> None:
    sys.addaudithook(_note_open)  # Python has no way to remove it again.


def _note_open(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or not _recordings:
        return
    path, _, flags = arguments
    if not isinstance(path, int) and not flags & os.O_WRONLY:
        _recordings[-1].add(os.path.abspath(os.fsdecode(path)))


def _import(where: str) -> Any:
    if not where.endswith(".py"):
        sys.path.insert(0, os.getcwd())
        return importlib.import_module(where)
    path = Path(where).expanduser().absolute()
    if not path.is_file():
        raise PadError(f"there is no file {where!r}")
    sys.path.insert(0, str(path.parent))  # as when Python runs it
    spec: Any = util.spec_from_file_location(path.stem, path)
    module = util.module_from_spec(spec)
    sys.modules.setdefault(path.stem, module)
    spec.loader.exec_module(module)
    return module
