"""What a masked batch costs, beside the zero-padded batch (which is wrong) and the samples alone.

Needs transformers. Run `python -m benchmarks.masking [--device cuda] [MODEL ...]`.
The architectures are published ones, with random weights. Times are in milliseconds.
"""

import argparse
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor, nn
from torch.export import Dim

import anypad
import anypad.torch
from benchmarks.timing import race


class FirstResult(nn.Module):
    def __init__(self, model: nn.Module, place: int) -> None:
        super().__init__()
        self.model, self.place = model, place

    def forward(self, x: Tensor) -> Any:
        result = self.model(x)
        return result if isinstance(result, Tensor) else result[self.place]


class Case(NamedTuple):
    model: nn.Module
    sample: Callable[[int, int], Tensor]
    """From a length, and the one that is as far from the other end of the range."""
    axes: tuple[int, ...]
    low: int
    high: int


def published(name: str, place: int = 0, **settings: Any) -> nn.Module:
    config = getattr(transformers, f"{name}Config")(**settings)
    model = getattr(transformers, f"{name}Model", None) or getattr(transformers, name)
    return FirstResult(model(config), place).eval()


def image(height: int, width: int) -> Tensor:
    return torch.randn(1, 3, height, width)


RESNET_18 = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
CASES: dict[str, Callable[[], Case]] = {
    "wav2vec2": lambda: Case(
        published("Wav2Vec2"), lambda n, _: torch.randn(1, n), (1,), 16_000, 48_000
    ),
    "HiFi-GAN": lambda: Case(
        published("SpeechT5HifiGan"), lambda n, _: torch.randn(1, n, 80), (1,), 40, 120
    ),
    "BERT": lambda: Case(published("Bert"), lambda n, _: torch.randint(99, (1, n)), (1,), 40, 128),
    "ResNet-18": lambda: Case(published("ResNet", 1, **RESNET_18), image, (2, 3), 128, 224),
}


def error_of(got: Tensor, alone: list[Tensor]) -> float:
    """The largest difference from a sample alone, over that sample's largest value."""
    own = [got[i : i + 1][tuple(map(slice, y.shape))] for i, y in enumerate(alone)]
    pairs = zip(own, alone, strict=True)
    return max(float((a.float() - y).abs().max() / y.abs().max()) for a, y in pairs)


def with_backward(call: Callable[[], Any]) -> Callable[[], None]:
    def step() -> None:
        with torch.enable_grad():
            results = call()
            parts = results if isinstance(results, list) else [results]
            torch.autograd.backward([y.sum() for y in parts])

    return step


def row(case: Case, options: argparse.Namespace) -> dict[str, str]:
    device, count = options.device, options.samples
    model, sizes = case.model.to(device), torch.linspace(case.low, case.high, count).long().tolist()
    samples = [case.sample(*pair).to(device) for pair in zip(sizes, sizes[::-1], strict=True)]
    lengths = torch.tensor([[x.shape[axis] for axis in case.axes] for x in samples])
    batch = torch.cat([anypad.pad_to(x, case.high, axes=case.axes) for x in samples])
    shapes = ({axis: Dim(f"n{axis}", min=case.low, max=case.high) for axis in case.axes},)
    masked = anypad.torch.masked(model, (samples[0],), dynamic_shapes=shapes)
    calls: dict[str, Callable[[], Any]] = {
        "zeros": lambda: model(batch),
        "masked": lambda: masked(batch, lengths=lengths)[0],
        "alone": lambda: [model(x) for x in samples],
    }
    steps = {f"{name}, with backward": with_backward(call) for name, call in calls.items()}
    if options.compile:
        fast_model, fast = torch.compile(model), torch.compile(masked, fullgraph=True)
        calls["zeros, compiled"] = lambda: fast_model(batch)
        calls["masked, compiled"] = lambda: fast(batch, lengths=lengths)[0]
    alone = calls["alone"]()
    errors = {name: error_of(call(), alone) for name, call in calls.items() if name != "alone"}

    if options.backward:
        calls |= steps

    def finished(call: Callable[[], Any]) -> Callable[[], Any]:
        return lambda: (call(), torch.get_device_module(device).synchronize())

    times = race({name: finished(call) for name, call in calls.items()}, rounds=5)
    cells = {name: f"{time / 1000:.1f}" for name, time in times.items()}
    return cells | {f"error, {name}": f"{error:.0e}" for name, error in errors.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--samples", type=int, default=8)
    parser.add_argument("--compile", action="store_true", help="also time both batches compiled")
    parser.add_argument("--backward", action="store_true", help="also time a backward pass")
    parser.add_argument("models", nargs="*", default=list(CASES), metavar="MODEL")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    for name in options.models:
        torch.manual_seed(0)
        cells = row(CASES[name](), options)
        print(name, *(f"{title}: {cell}" for title, cell in cells.items()), sep=" | ", flush=True)


if __name__ == "__main__":
    main()
