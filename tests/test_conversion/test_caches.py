"""A decoder's cache becomes inputs and outputs, and the file then decodes as the module does."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from torch.export import Dim
from typer.testing import CliRunner

import anypad
from anypad.cli import app
from anypad.conversion.caches import with_cache_as_tensors

N, PAST = Dim("n", min=1, max=6), Dim("past", max=12)
DECODER = """
import torch

class Memory:
    def __init__(self, keys):
        self.keys, self.seen, self.calls, self.total = keys, 0, 0, torch.zeros(2)

class Decoder(torch.nn.Module):
    def __init__(self, window=99, counts_calls=False, first_differs=False):
        super().__init__()
        self.window, self.counts_calls, self.first_differs = window, counts_calls, first_differs

    def forward(self, x, mask, scale=None, memory=None):
        if memory is None:
            memory = Memory(x[:, :0])
            memory.total += self.first_differs
        keys = torch.cat([memory.keys, x + memory.seen], 1)
        y = (keys * mask[:, -keys.shape[1] :, None]).sum(1) + memory.total + memory.calls
        memory.keys = keys[:, -self.window :]
        memory.seen += x.shape[1]
        memory.calls += self.counts_calls
        memory.total += x.sum((0, 1))
        return y, memory
"""


@pytest.fixture
def decoder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "cached_decoder.py").write_text(DECODER)
    return __import__("cached_decoder").Decoder


def call(n, past=0):
    return torch.randn(1, n, 2), torch.ones(1, past + n)


def converted(module, past=PAST, **options):
    shapes = {1: N}, {1: "past + n"}
    return anypad.convert(
        module, call(2), "onnxruntime", dynamic_shapes=shapes, cache=past, **options
    )


def steps_of(model, batch=1):
    """A function that runs the file once more, with the cache of its last run."""
    session = onnxruntime.InferenceSession(model)
    sizes = {"batch": batch, "past": 0}
    cache = {
        each.name: np.zeros([sizes.get(n, n) for n in each.shape], "f")
        for each in session.get_inputs()
        if each.name.startswith("past_")
    }

    def step(**inputs):
        arrays = session.run(None, cache | {name: x.numpy() for name, x in inputs.items()})
        outputs = dict(zip((each.name for each in session.get_outputs()), arrays, strict=True))
        cache.update({name: outputs[name.replace("past", "present")] for name in cache})
        return arrays[0]

    return step


def test_a_published_decoder_in_a_batch():
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "vocab_size": 20, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "initializer_range": 0.5}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, **heads)).eval()
    ids, batch = torch.randint(20, (3, 9)), Dim("batch", min=1, max=4)
    mask = torch.ones_like(ids)
    result = anypad.convert(
        model,
        (ids[:2, :4], mask[:2, :4]),
        "onnxruntime",
        dynamic_shapes=({0: batch, 1: N}, {0: batch, 1: "past + n"}),
        cache=PAST,
        verify=False,
    )
    assert result.report.ok
    step = steps_of(result.model.SerializeToString(), batch=3)
    ends = [(0, 5), (5, 6), (6, 9)]
    logits = [step(input_ids=ids[:, a:b], attention_mask=mask[:, :b]) for a, b in ends]
    np.testing.assert_allclose(np.concatenate(logits, 1), model(ids).logits.detach(), atol=1e-4)


def test_a_cache_of_any_class_from_the_command_line(decoder):
    line = "convert cached_decoder:Decoder -i 1,n,2 -i 1,past+n --dim n=1:6 --dim past=0:12"
    result = CliRunner().invoke(app, f"{line} --cache past -t onnxruntime -o a.onnx --json")
    assert json.loads(result.stdout)["ok"]
    step, memory = steps_of("a.onnx"), None
    for n, past in [(3, 0), (1, 3), (6, 4), (1, 10)]:
        x, mask = call(n, past)
        wanted, memory = decoder()(x, mask, memory=memory)
        np.testing.assert_allclose(step(x=x, mask=mask), wanted, atol=1e-4)


def test_a_window_within_the_declared_sizes_is_announced(decoder):
    with pytest.warns(anypad.PadWarning):
        result = converted(decoder(window=8), verify=False)
    assert not result.report.ok
    step = steps_of(result.model.SerializeToString())
    step(**dict(zip(("x", "mask"), call(6), strict=True)))
    with pytest.raises(Exception, match="right only where"):
        step(**dict(zip(("x", "mask"), call(3, 6), strict=True)))


@pytest.mark.parametrize(
    ("settings", "options", "cause"),
    [
        ({"counts_calls": True}, {}, "cache_calls does not follow"),
        ({"first_differs": True}, {}, "not the same as a call with an empty cache"),
        ({"window": 2}, {}, "returns no cache that it takes back"),
        ({}, {"past": True}, "the Dim of its length"),
        ({}, {"past": Dim("other", max=9)}, "names 'past'"),
        ({}, {"static": True}, "cannot have static shapes"),
    ],
)
def test_a_cache_that_tensors_cannot_carry_is_refused(decoder, settings, options, cause):
    with pytest.raises(anypad.PadError, match=cause):
        converted(decoder(**settings), **options)


def test_the_later_calls_alone_need_no_empty_cache(decoder):
    shapes = {1: N}, {1: "past + n"}
    past = Dim("past", min=1, max=12)
    _, inputs, _ = with_cache_as_tensors(decoder(first_differs=True), call(2), {}, shapes, past)
    assert list(inputs) == ["x", "mask", "past_keys", "past_total"]
