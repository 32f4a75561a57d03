"""A network's texture, laid out two by two: with seams, and then with none.

Needs torch and Pillow. Run `python examples/tiling.py tiling.png`.
"""

import sys

import torch
from PIL import Image
from torch import nn

import anypad.torch


@torch.no_grad()
def textures() -> tuple[torch.Tensor, torch.Tensor]:
    """The same noise through the same untrained network, with zeros and then with a wrap."""
    torch.manual_seed(0)
    layers = [nn.Conv2d(6, 6, 7, padding=3, bias=False) for _ in range(6)]
    for layer in layers:
        # Each layer blurs, and mixes the channels.
        layer.weight.copy_(torch.linalg.qr(torch.randn(6, 6)).Q[..., None, None] / 49)
    model, noise = nn.Sequential(*layers), torch.randn(6, 96, 96)
    before = model(noise)
    anypad.torch.set_padding(model, "wrap")
    after = model(noise)
    return (1.5 * before[:3] / after.std()).sigmoid(), (1.5 * after[:3] / after.std()).sigmoid()


def seam(texture: torch.Tensor) -> float:
    """The step from one tile to the next, over the usual step between two pixels."""
    across = (texture[..., 0] - texture[..., -1]).abs().mean()
    return float(across / texture.diff().abs().mean())


def main(path: str = "tiling.png") -> None:
    before, after = textures()
    print(f"The seam is {seam(before):.1f} steps high with zeros, and {seam(after):.1f} with wrap.")
    left = anypad.pad(before.tile(2, 2), {-1: (0, 12)}, value=1)
    picture = torch.cat([left, after.tile(2, 2)], -1).permute(1, 2, 0)
    Image.fromarray((255 * picture).byte().numpy()).save(path)


if __name__ == "__main__":
    main(*sys.argv[1:])
