"""Generate text with DistilGPT2 on ONNX Runtime, from one file that passes its cache in and out.

Needs torch, transformers and onnxruntime, and downloads the model (350 MB). Run `make generate`.
"""

import sys

import numpy as np
import onnxruntime
import torch
from torch.export import Dim
from transformers import AutoModelForCausalLM, AutoTokenizer

import anypad

MODEL = "distilbert/distilgpt2"
PROMPT = "Alan Turing was born in London in 1912. He studied"
NEW_TOKENS = 50


def generate(session: onnxruntime.InferenceSession, prompt: list[int]) -> list[int]:
    """The first run takes the whole prompt and an empty cache. Each later one takes one token."""
    cache = {
        each.name: np.zeros([0 if n == "past" else n for n in each.shape], np.float32)
        for each in session.get_inputs()
        if each.name.startswith("past_")
    }
    outputs = ["logits", *(name.replace("past", "present") for name in cache)]
    tokens, unseen = list(prompt), prompt
    for _ in range(NEW_TOKENS):
        mask = np.ones((1, len(tokens)), np.int64)
        inputs = {"input_ids": np.array([unseen]), "attention_mask": mask}
        logits, *present = session.run(outputs, inputs | cache)
        cache = dict(zip(cache, present, strict=True))
        unseen = [int(logits[0, -1].argmax())]
        tokens += unseen
    return tokens[len(prompt) :]


def main() -> bool:
    model = AutoModelForCausalLM.from_pretrained(MODEL)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    first_call = dict(tokenizer(PROMPT, return_tensors="pt"))
    prompt = first_call["input_ids"][0].tolist()

    # The model has 1,024 positions, which the cache and the new tokens share.
    shapes = {"input_ids": {1: Dim("n", min=1, max=64)}, "attention_mask": {1: "past + n"}}
    converted = anypad.convert(
        model,
        (),
        "onnxruntime",
        kwargs=first_call,
        dynamic_shapes=shapes,
        cache=Dim("past", max=960),
        verify=False,  # The comparison below stands in for it.
    )
    tokens = generate(onnxruntime.InferenceSession(converted.model.SerializeToString()), prompt)

    with torch.no_grad():
        in_torch = model.generate(**first_call, max_new_tokens=NEW_TOKENS, do_sample=False)
    is_same = tokens == in_torch[0, len(prompt) :].tolist()
    print(PROMPT + tokenizer.decode(tokens))
    print(f"These {len(tokens)} tokens are {'the same as' if is_same else 'NOT'} torch's.")
    return converted.report.ok and is_same


if __name__ == "__main__":
    sys.exit(not main())
