"""The two promises: released calls keep working, and what a release pickled still loads."""

import json
import pickle

import pytest
from support import promises

LINES = (promises.FOLDER / "first_release.jsonl").read_text().splitlines()


def recorded(key):
    lines = [line for line in map(json.loads, LINES) if key in line]
    assert lines
    return pytest.mark.parametrize("then", lines, ids=[line[key] for line in lines])


@recorded("call")
def test_a_call_gives_what_it_gave(then):
    assert promises.outcome(then["call"]) == then["gives"]


@recorded("pickle")
def test_a_pickle_loads_and_does_what_it_did(then):
    stored = pickle.loads((promises.FOLDER / "first_release.pickle").read_bytes())
    assert promises.outcome(then["use"], it=pickle.loads(stored[then["pickle"]])) == then["gives"]


@recorded("function")
def test_each_argument_keeps_its_name_its_place_and_its_default(then):
    now = promises.parameters(then["function"])
    by_name = {name: (place, kind, default) for place, (name, kind, default) in enumerate(now)}
    for place, (name, kind, default) in enumerate(then["parameters"]):
        if kind.startswith("VAR_"):
            assert kind in [each[1] for each in now]
            continue
        new_place, new_kind, new_default = by_name.pop(name)
        assert default in (None, new_default)
        assert kind == "KEYWORD_ONLY" or (new_place, new_kind) == (place, kind)
    assert all(default or kind.startswith("VAR_") for _, kind, default in by_name.values())


@recorded("command")
def test_each_command_keeps_its_options(then):
    assert set(then["options"]) <= set(promises.options()[then["command"]])
