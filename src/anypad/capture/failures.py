"""Turn whatever stops a capture into one `PadError`, with the user's line."""

import contextlib
import re
import textwrap
import traceback
from collections.abc import Iterator

from anypad.capture import source_lines
from anypad.core.errors import PadError

_LONGEST_CAUSE = 400
_NO_CACHE = (
    "it returns a cache, which is not a tensor; declare its length with cache=Dim(...) or --cache, "
    "or build a Hugging Face model with use_cache=False (`--arg use_cache=False`)"
)


@contextlib.contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except PadError:
        raise
    except (Exception, SystemExit) as error:  # the user's code, or whatever torch meets in it
        line = source_lines.user_line("".join(traceback.format_tb(error.__traceback__)))
        where = f" at {line}" if line and not line.startswith("<") else ""
        paragraph = str(error).strip().partition("\n\n")[0] or type(error).__name__
        cause = textwrap.shorten(paragraph, _LONGEST_CAUSE, placeholder=" ...")
        if re.search(r"Found .*Cache.* in output", cause):
            cause = _NO_CACHE
        raise PadError(f"torch cannot capture the module{where}: {cause}") from error
