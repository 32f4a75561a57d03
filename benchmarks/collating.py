"""`anypad.collate` beside what it replaces, and a tile of a vast store beside a small one's."""

from collections.abc import Iterator
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
import zarr
from tokenizers import Tokenizer, models
from torch.nn.utils.rnn import pad_sequence
from transformers import DataCollatorForSeq2Seq, PreTrainedTokenizerFast

import anypad
from benchmarks.timing import Call, Times, race

FILLS = {"labels": -100}


def by_hand(samples: list[dict[str, Any]]) -> dict[str, Any]:
    return {k: pad_sequence([s[k] for s in samples], True, FILLS.get(k, 0)) for k in samples[0]}


def translations(count: int) -> list[dict[str, Any]]:
    lengths = np.random.default_rng(0).integers(10, 200, (count, 2))
    return [
        {
            "input_ids": torch.randint(30_000, (source,)),
            "attention_mask": torch.ones(source, dtype=torch.int64),
            "labels": torch.randint(30_000, (target,)),
        }
        for source, target in lengths
    ]


def batches() -> Iterator[tuple[str, Call, Call]]:
    ours = partial(anypad.collate, value=FILLS)
    words = Tokenizer(models.WordLevel({"<pad>": 0}, "<pad>"))
    theirs = DataCollatorForSeq2Seq(
        PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>")
    )
    lists = [{k: v.tolist() for k, v in sample.items()} for sample in translations(64)]
    yield (
        "64 translations as lists; `DataCollatorForSeq2Seq`",
        lambda: {key: torch.from_numpy(array) for key, array in ours(lists).items()},
        lambda: dict(theirs(lists)),
    )
    speech = [
        {"frames": torch.rand(4 * len(s["input_ids"]), 80), "labels": s["labels"]}
        for s in translations(32)
    ]
    tensors = {f"{n} translations": translations(n) for n in (8, 64, 256)}
    for name, samples in (tensors | {"32 spectrograms with labels": speech}).items():
        yield f"{name}; `pad_sequence`", partial(ours, samples), partial(by_hand, samples)


def tile_of(side: int, folder: str) -> Call:
    """A tile over the corner of a float32 store, in which only that corner was ever written."""
    store = zarr.create_array(f"{folder}/{side}", shape=(side, side), chunks=(512, 512), dtype="f4")
    store[:512, :512] = np.random.default_rng(0).random((512, 512))
    return partial(anypad.region, store, {0: (-16, 240), 1: (-16, 240)}, "reflect")


def tile_times() -> Times:
    with TemporaryDirectory() as folder:
        return race({"small": tile_of(1024, folder), "vast": tile_of(160_000, folder)})
