"""Define the errors that users see, and help to word them."""

import reprlib
from collections.abc import Sequence

_BRIEF = reprlib.Repr()
_BRIEF.maxtuple = _BRIEF.maxlist = _BRIEF.maxdict = 16
_BRIEF.maxother = _BRIEF.maxstring = 80


class PadError(ValueError):
    """The arguments, or a model's pad, do not describe a pad that can be done."""

    __module__ = "anypad"
    ag_pass_through = True  # or TensorFlow's AutoGraph would raise its own class instead


class PadWarning(UserWarning):
    """A result that may be wrong at some of the sizes that were declared."""

    __module__ = "anypad"


def brief(value: object) -> str:
    """A one-line `repr` of bounded length."""
    return " ".join(_BRIEF.repr(value).split())


def with_prefix(error: Exception, prefix: str) -> Exception:
    """A PadError or a TypeError again, with the call that failed before its cause."""
    kind = PadError if isinstance(error, PadError) else TypeError
    return kind(f"{prefix}: {error}")


def in_context(error: Exception, shape: Sequence[object], widths: object) -> Exception:
    return with_prefix(error, f"cannot pad shape {tuple(shape)} by {brief(widths)}")


def missing_extra(extra: str, error: ImportError) -> ImportError:
    """The error for a framework that is not installed, with the command that installs it."""
    return ImportError(
        f"{error.name or 'a package'} is missing. Install anypad with its '{extra}' extra: "
        f"run pip install '.[{extra}]' in anypad's source folder",
        name=error.name,
    )


def causes(error: BaseException) -> list[BaseException]:
    """The error, the one that it was raised from, and so on down to the first cause."""
    chain = [error]
    while chain[-1].__cause__ is not None:
        chain.append(chain[-1].__cause__)
    return chain
