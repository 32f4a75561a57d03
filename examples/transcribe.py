"""Transcribe clips of different lengths with wav2vec2: in a batch, and from one fixed-shape file.

Needs torch, transformers, onnxruntime and the program espeak-ng, and downloads the model (380 MB).
Run `python examples/transcribe.py`.
"""

import subprocess
import sys

import numpy as np
import onnxruntime
import torch
from torch import Tensor
from transformers import Wav2Vec2CTCTokenizer, Wav2Vec2ForCTC

import anypad
import anypad.torch

MODEL = "facebook/wav2vec2-base-960h"
SENTENCES = ("good morning", "open the window", "turn left here", "the train leaves at seven today")
SPOKEN_RATE, MODEL_RATE, WAV_HEADER = 22_050, 16_000, 44
SAMPLES = torch.export.Dim("samples", min=8_000, max=40_000)


def spoken(text: str) -> Tensor:
    """At the model's rate, with a mean of 0 and a deviation of 1."""
    command = ["espeak-ng", "-v", "en-us", "-s", "150", "--stdout", text]
    wav = subprocess.run(command, capture_output=True, check=True).stdout
    signal = np.frombuffer(wav, np.int16, offset=WAV_HEADER).astype(float)
    signal = np.fft.irfft(np.fft.rfft(signal), len(signal) * MODEL_RATE // SPOKEN_RATE)
    return torch.tensor((signal - signal.mean()) / signal.std(), dtype=torch.float32)


@torch.no_grad()
def main() -> bool:
    model, tokenizer = (
        Wav2Vec2ForCTC.from_pretrained(MODEL),
        Wav2Vec2CTCTokenizer.from_pretrained(MODEL),
    )
    clips = [spoken(text) for text in SENTENCES]
    alone = [model(clip[None]).logits[0] for clip in clips]
    example, shapes = (clips[0][None],), ({1: SAMPLES},)

    batch, lengths = anypad.collate(clips, lengths=True)
    masked = anypad.torch.masked(model, example, dynamic_shapes=shapes)
    output, output_lengths = masked(batch, lengths=lengths)
    frames = output_lengths.logits.tolist()

    # The comparison below stands in for convert's own, which would run the large model many times.
    fixed = anypad.convert(
        model, example, "onnxruntime", dynamic_shapes=shapes, static=True, verify=False
    )
    session = onnxruntime.InferenceSession(fixed.model.SerializeToString())
    from_file = [fixed.crop(session.run(None, fixed.pad(clip[None])[1]))[0] for clip in clips]

    ways = {
        "clip by clip": alone,
        "padded with zeros": [y[:n] for y, n in zip(model(batch).logits, frames, strict=True)],
        "masked batch": [y[:n] for y, n in zip(output.logits, frames, strict=True)],
        "fixed-shape file": [torch.tensor(y[0]) for y in from_file],
    }
    texts = {way: [tokenizer.decode(y.argmax(-1)) for y in logits] for way, logits in ways.items()}
    for way, logits in ways.items():
        error = max(float((y - own).abs().max()) for y, own in zip(logits, alone, strict=True))
        print(f"{way} (largest error in a logit: {error:.2g})", *texts[way], sep="\n    ")
    return texts["masked batch"] == texts["fixed-shape file"] == texts["clip by clip"]


if __name__ == "__main__":
    sys.exit(not main())
