import math
import os

import pytest

from anypad import PadError
from anypad.conversion.builder_arguments import read_arguments


def build(path, causal=True, language="en", *, use_bias: bool | None = None, **options):
    pass


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *((word, False) for word in ("false", "False", "FALSE", " false\r")),
        *((word, True) for word in ("true", "tRuE")),
        *((word, None) for word in ("none", "None", "NONE", "null")),
        ("[true, False, null]", [True, False, None]),
        ('{"a": false}', {"a": False}),
        ("'false'", "false"),
        ("-inf", -math.inf),
        ("1e-3", 0.001),
        ("3,5", (3, 5)),
        ("org/model-v1.2", "org/model-v1.2"),
        ("a=b", "a=b"),
        ("", ""),
        ("~/weights.pt", os.path.expanduser("~/weights.pt")),
    ],
)
def test_values_as_people_type_them(text, value):
    (got,) = read_arguments([f"option={text}"], build)[1].values()
    assert got == value and type(got) is type(value)


def test_a_word_is_read_by_what_the_parameter_takes():
    texts = ["ckpt-epoch=3.pt", "Off", "language = no", "use-bias=yes"]
    wanted = ["ckpt-epoch=3.pt", False], {"language": "no", "use_bias": True}
    assert read_arguments(texts, build) == wanted


@pytest.mark.parametrize(
    ("texts", "words"),
    [
        (["causal=flase"], "write true or false"),
        (["use_cache=no"], "a flag or a word"),
        (["a=1", "a=2"], "twice"),
    ],
)
def test_what_is_ambiguous_is_refused(texts, words):
    with pytest.raises(PadError, match=words):
        read_arguments(texts, build)
