"""Check that an installed library is recent enough, and look up its private names."""

import pkgutil
import re
from collections.abc import Iterator
from functools import cache
from typing import Any, NoReturn

_REQUIREMENT = re.compile(r"([\w.-]+)(?:\[(.*?)\])?(.*?);.*extra == .([\w-]+).")


@cache
def require_recent(extras: str, only: str | None = None) -> None:
    """Raises ImportError if a package of these extras is older than pyproject.toml allows."""
    from importlib import metadata  # slow to load, and NumPy's users never need it

    for package, oldest, extra in lower_bounds(extras):
        if only not in (None, package):
            continue
        for installed in list(metadata.distributions(name=package))[:1]:
            if _numbers(installed.version) < _numbers(oldest):
                raise ImportError(
                    f"{package} {installed.version} is too old for anypad's '{extra}' extra; "
                    f"run pip install '{package}>={oldest}'"
                )


def lower_bounds(extras: str) -> Iterator[tuple[str, str, str]]:
    """Each package of these extras, with its oldest release and the extra that names it."""
    from importlib import metadata

    for own in list(metadata.distributions(name="anypad"))[:1]:
        for match in filter(None, map(_REQUIREMENT.match, own.requires or ())):
            package, inner, bounds, extra = match.groups()
            if extra not in extras.split(","):
                continue
            if package == "anypad":
                yield from lower_bounds(inner)
                continue
            oldest = re.search(r">=([\d.]+)", bounds)
            if oldest:
                yield package, oldest[1], extra


def top_package(definition: Any) -> str:
    """The package that defines a class or a function, such as `torch` for `nn.Conv1d`."""
    return str(getattr(definition, "__module__", "")).partition(".")[0]


def _numbers(version: str) -> tuple[int, ...]:
    """A preview of a release counts as that release."""
    numbers = re.findall(r"\d+", re.split(r"[^\d.]", version)[0])
    return (*map(int, numbers), 0, 0)[:3]


def private(path: str, instead: Any = None) -> Any:
    """Look up `module:attribute`. If it is gone, give `instead`, or a function that raises."""

    def lost(*args: object, **options: object) -> NoReturn:
        raise lost_name(path)

    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        return lost if instead is None else instead


def require_names(*paths: str) -> None:
    """Raise if one is gone. It is for names that anypad replaces, and so would never call."""
    for path in paths:
        try:
            pkgutil.resolve_name(path)
        except (ImportError, AttributeError):
            raise lost_name(path) from None


def lost_name(path: str) -> ImportError:
    package = re.split(r"[.:]", path)[0]
    return ImportError(
        f"this release of {package} has no {path.replace(':', '.')}, which anypad needs; "
        f"upgrade anypad, or install the {package} that its requirements-dev.txt names"
    )
