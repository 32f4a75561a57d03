import copy
from collections import OrderedDict, defaultdict, namedtuple
from dataclasses import dataclass
from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, models
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, default_collate
from transformers import BatchEncoding, DataCollatorForSeq2Seq, PreTrainedTokenizerFast

import anypad
from anypad import PadError, collate

Pair = namedtuple("Pair", "ids label")


@dataclass(frozen=True, slots=True)
class Clip:
    frames: torch.Tensor
    name: str

    def __post_init__(self):
        assert self.frames.ndim == 2


def assert_same(got, want):
    torch.testing.assert_close(got, want, rtol=0, atol=0)


def translations(count):
    rng = np.random.default_rng(0)
    return [
        {"input_ids": ids, "attention_mask": [1] * len(ids), "labels": labels}
        for ids, labels in (
            [rng.integers(2, 99, rng.integers(1, 30)).tolist() for _ in "ab"] for _ in range(count)
        )
    ]


@pytest.mark.parametrize(("side", "theirs"), [("end", "right"), ("start", "left")])
@pytest.mark.parametrize(("multiple", "size"), [(None, None), (8, None), (None, 33), (8, 33)])
def test_it_gives_hugging_faces_batches(side, theirs, multiple, size):
    words = Tokenizer(models.WordLevel({"?": 0, "<pad>": 1}, "?"))
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="<pad>", padding_side=theirs
    )
    collator = DataCollatorForSeq2Seq(
        tokenizer, None, "max_length" if size else True, size, pad_to_multiple_of=multiple
    )
    samples = translations(9)
    options = {"side": side, "multiple": multiple, "size": size}
    ours = partial(collate, value={"input_ids": 1, "labels": -100}, **options)
    want = dict(collator(samples))
    batch, mask = ours([{k: torch.tensor(v) for k, v in s.items()} for s in samples], mask=True)
    assert_same(batch, want)
    assert_same(mask["input_ids"], want["attention_mask"].bool())
    assert_same(ours(samples), {key: tensor.numpy() for key, tensor in want.items()})


def test_it_works_in_worker_processes():
    samples = [(torch.arange(n), {"labels": [7] * (n + 1), "weight": 0.5}) for n in range(1, 9)]
    function = partial(collate, value={"labels": -100}, lengths=True)
    loader = DataLoader(samples, 4, collate_fn=function, num_workers=2)
    assert_same(
        [batch for batch, _ in loader], [function(samples[:4])[0], function(samples[4:])[0]]
    )


def test_samples_that_need_no_pad_give_torchs_default_batch():
    samples = [
        {"pair": Pair(torch.rand(2, 3), n), "more": [0.5, torch.ones(()), True]} for n in range(3)
    ]
    batch = collate(samples)
    assert_same(batch, default_collate(samples))
    assert (type(batch["pair"]), type(batch["more"])) == (Pair, list)


def test_a_dataclass_keeps_its_class_and_its_text():
    clips = [Clip(torch.rand(n, 3, requires_grad=True), f"clip {n}") for n in (2, 5)]
    batch, lengths, mask = collate(clips, side="both", multiple=4, lengths=True, mask=True)
    assert (type(batch), batch.name, lengths.name) == (Clip, ["clip 2", "clip 5"], None)
    assert (batch.frames.shape, lengths.frames.tolist()) == ((2, 8, 3), [2, 5])
    assert mask.frames.int().tolist() == [[0, 0, 0, 1, 1, 0, 0, 0], [0, 1, 1, 1, 1, 1, 0, 0]]
    assert_same(batch.frames[mask.frames], torch.cat([clip.frames for clip in clips]))
    assert batch.frames.requires_grad
    assert clips[0].frames.shape == (2, 3)


@pytest.mark.parametrize("kind", [OrderedDict, BatchEncoding, partial(defaultdict, list)])
def test_other_mappings(kind):
    samples = [kind({"ids": [1, 2], "words": ["a", "b"]}), kind({"words": [], "ids": []})]
    before = copy.deepcopy([dict(sample) for sample in samples])
    batch = collate(samples)
    assert isinstance(samples[0], type(batch))
    assert (batch["ids"].tolist(), batch["words"]) == ([[1, 2], [0, 0]], [["a", "b"], []])
    assert [dict(sample) for sample in samples] == before


def test_each_setting_goes_by_key_and_the_deeper_key_counts():
    samples = [
        {"mel": np.ones((2, n)), "text": {"ids": [1] * n, "labels": [1] * n}, "class": n}
        for n in (1, 3)
    ]
    batch, lengths = collate(
        samples,
        value={"labels": -100, "text": 5},
        side={"text": {"ids": "start"}},
        multiple={"mel": 4},
        axis={"mel": -1},
        lengths=True,
    )
    assert batch["mel"][0].tolist() == [[1, 0, 0, 0]] * 2
    assert batch["text"]["ids"][0].tolist() == [5, 5, 1]
    assert batch["text"]["labels"][0].tolist() == [1, -100, -100]
    assert (batch["class"].tolist(), lengths["class"]) == ([1, 3], None)
    assert lengths["mel"].tolist() == [1, 3]


def test_bare_arrays_tuples_and_other_libraries():
    items = [torch.rand(n, 2) for n in (3, 0, 1)]
    assert_same(collate(iter(items), value=-1), pad_sequence(items, True, -1))
    ids, labels = collate([(jnp.ones(n), np.ones(n, "i2")) for n in (1, 2)], value={1: -100})
    assert (type(ids), labels.dtype, labels[0].tolist()) == (type(jnp.ones(1)), "i2", [1, -100])
    assert collate([Pair([1], 0), Pair([], 1)], value={"ids": 9}).ids.tolist() == [[1], [9]]
    assert collate([[2**63], [1, 2]]).tolist() == [[2**63, 0], [1, 2]]


ONE = np.ones(1)


@pytest.mark.parametrize(
    ("samples", "options", "error", "words"),
    [
        ([], {}, PadError, "no samples"),
        ({"a": [1]}, {}, TypeError, "a list of samples"),
        ([{"a": ONE}, {"b": ONE}], {}, PadError, r"sample 1 has \['b'\]"),
        ([{"a": (1, 2)}, {"a": (1,)}], {}, PadError, "give ragged data as a list"),
        ([{"labels": ONE}], {"value": {"lables": 1}}, PadError, r"'lables'.*\['labels'\]"),
        ([(ONE, ONE)], {"value": (0, 1)}, TypeError, "its index"),
        ([{"a": ONE}, {"a": None}], {}, TypeError, r"field \['a'\].*item 1 is None"),
        ([{"a": None}, {"a": ONE}], {}, TypeError, "None in some samples"),
        ([{"a": [1]}, {"a": [None]}], {}, TypeError, "item 1 holds"),
        ([{"a": 1}, {"a": "b"}], {}, TypeError, "item 1 holds"),
        ([{"a": [1, 2]}], {"size": 1}, PadError, "over the size 1"),
        ([{"a": ONE.astype("u1")}], {"size": 2, "value": -100}, PadError, "does not fit uint8"),
        ([{"a": [[1], [2, 3]]}], {}, PadError, "differ in length"),
        ([ONE], {"side": "left"}, PadError, "'start'"),
        ([ONE], {"axis": 1}, PadError, "no axis 1"),
    ],
)
def test_bad_samples_name_their_cause(samples, options, error, words):
    with pytest.raises(error, match=words):
        collate(samples, **options)


@pytest.mark.parametrize(
    "make",
    [
        lambda n: (torch.arange(n), torch.ones(n)),
        lambda n: (np.ones(n), np.ones(n)),
        lambda n: [torch.ones(n), torch.ones(n)],
        lambda n: ([1] * n, 0),
        lambda n: {"ids": np.ones(n)},
        lambda n: Clip(torch.ones(n, 1), ""),
    ],
)
def test_stack_refuses_fields_and_points_to_collate(make):
    with pytest.raises((TypeError, PadError), match=r"anypad\.collate"):
        anypad.stack([make(2), make(5)])


def test_an_index_is_of_the_outermost_tuple():
    samples = [(torch.ones(n), (torch.ones(n), torch.ones(n))) for n in (1, 2)]
    x, (y, z) = collate(samples, value={0: 7, 1: -100})
    assert [each[0, 1] for each in (x, y, z)] == [7, -100, -100]
    assert collate(samples, value={1: {0: 5}})[1][0][0, 1] == 5


def test_a_class_keeps_nothing_of_the_first_sample():
    @dataclass
    class Derived:
        ids: list

        def __post_init__(self):
            self.count = len(self.ids)

    class Named(dict):
        def __init__(self, ids=None):
            super().__init__(ids=ids)

    class Tagged(torch.Tensor):
        @classmethod
        def __torch_function__(cls, *call, **options):
            result = super().__torch_function__(*call, **options)
            if isinstance(result, cls):
                result.file = "a.nii"
            return result

    assert list(vars(collate([Derived([1]), Derived([1, 2])]))) == ["ids"]
    assert collate([Named([1]), Named([1, 2])])["ids"].tolist() == [[1, 0], [1, 2]]
    tagged = [torch.ones(2).as_subclass(Tagged) for _ in range(2)]
    with pytest.raises(TypeError, match="attributes of its own"):
        collate(tagged)


def test_fields_as_datasets_give_them():
    samples = [
        {"x": torch.ones(1), "label": np.int64(n), "shape": torch.Size([n]), "boxes": [[1, 2]] * n}
        for n in (0, 1)
    ]
    batch = collate(samples)
    assert torch.equal(batch["label"], torch.arange(2)) and batch["shape"][0].tolist() == [0, 1]
    assert batch["boxes"].tolist() == [[[0, 0]], [[1, 2]]]
    with pytest.raises(TypeError, match="in some samples"):
        collate([{"ids": None}, {"ids": [1, 2]}])


@pytest.mark.parametrize("make", [np.ones, torch.ones])
@pytest.mark.parametrize("side", ["start", "end", "both"])
def test_a_mask_is_never_true_on_fill(make, side):
    samples = [make((3, 2, 4)), make((3, 5, 1))]
    for options in ({}, {"axis": 1}, {"axis": (1, 2), "size": (5, 4, 4)}):
        with pytest.raises(PadError, match=r"name every axis that varies|3 entries for 2 axes"):
            collate(samples, side=side, mask=True, **options)
    assert collate(samples, axis=1, lengths=True)[1].tolist() == [2, 5]
    batch, lengths, mask = collate(
        samples, side=side, axis=(-1, 1), multiple=(3, 2), lengths=True, mask=True
    )
    assert (batch.shape, lengths.tolist()) == ((2, 3, 6, 6), [[4, 2], [1, 5]])
    assert mask.tolist() == (batch[:, 0] == 1).tolist()


def test_a_mask_refuses_an_axis_that_only_size_pads_and_allows_an_empty_sample():
    with pytest.raises(PadError, match=r"axis=\(0, 1\)"):
        collate([np.ones((2, 3))], size=(2, 4), mask=True)
    assert collate([[], [[1, 2]]], mask=True)[1].tolist() == [[False], [True]]


@pytest.mark.parametrize("make", [np.zeros, torch.zeros])
def test_a_colour_finds_its_channels_whichever_axes_the_batch_pads(make):
    for other in [(3, 5, 4), (3, 4, 5), (3, 5, 5)]:
        assert collate([make((3, 4, 4)), make(other)], value=(7, 8, 9))[0, :, -1, -1].tolist() == [
            7,
            8,
            9,
        ]
    with pytest.raises(PadError, match=r"fits axes \[0, 2\].*\(3, 1, 1\)"):
        collate([make((3, 4, 3)), make((3, 5, 3))], value=(7, 8, 9))
