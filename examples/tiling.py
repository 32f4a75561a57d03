"""Make two published networks tile, check it by a roll, and draw their outputs two by two.

Needs torch, diffusers, monai and Pillow, and downloads Stable Diffusion's autoencoder (335 MB).
Run `python examples/tiling.py tiling.png`.
"""

import sys
from typing import NamedTuple

import torch
from torch import Tensor, nn

import anypad.torch

_GAP = 12


class Tile(NamedTuple):
    image: Tensor
    roll_error: float
    """How far rolling the input is from rolling the output, as a share of the output's range."""


@torch.no_grad()
def tile_of(model: nn.Module, x: Tensor, stride: int) -> Tile:
    y = model(x)
    scale = y.shape[-1] // x.shape[-1]
    rolled_first = model(x.roll((3 * stride, 5 * stride), (2, 3)))
    rolled_after = y.roll((3 * stride * scale, 5 * stride * scale), (2, 3))
    return Tile(y[0], float((rolled_first - rolled_after).abs().max() / (y.max() - y.min())))


def with_zeros_and_wrap(model: nn.Module, x: Tensor, stride: int) -> tuple[Tile, Tile]:
    with_zeros = tile_of(model, x, stride)
    switched = anypad.torch.set_padding(model, "wrap")
    print(f"{type(model).__name__}: changed {len(switched.changed)}, skipped {switched.skipped}")
    return with_zeros, tile_of(model, x, stride)


def seam(image: Tensor) -> float:
    """The step from one tile to the next, over the usual step between two pixels."""
    across = (image[..., 0] - image[..., -1]).abs().mean()
    return float(across / image.diff().abs().mean())


def smooth_noise(channels: int, size: int, blur: int) -> Tensor:
    """Noise that tiles, with a mean of 0 and a deviation of 1."""
    noise, box = torch.randn(1, channels, size, size), torch.ones(channels, 1, blur, blur)
    for _ in range(2):
        noise = anypad.torch.conv(noise, box, groups=channels, mode="wrap")
    return (noise - noise.mean((2, 3), keepdim=True)) / noise.std()


def decoder_tiles() -> tuple[Tile, Tile]:
    """Random latents through a pretrained decoder."""
    from diffusers import AutoencoderKL

    autoencoder = AutoencoderKL.from_pretrained("stabilityai/sd-vae-ft-mse")
    return with_zeros_and_wrap(autoencoder.decoder.eval(), 4 * smooth_noise(4, 16, 3), stride=1)


def u_net_tiles() -> tuple[Tile, Tile]:
    """Smooth noise through a U-Net with random weights."""
    from monai.networks.nets import UNet

    u_net = UNet(2, 3, 3, channels=(8, 16, 32), strides=(2, 2), kernel_size=7, up_kernel_size=7)
    with torch.no_grad():
        for weight in u_net.parameters():
            if weight.ndim == 4:
                # A blur in each kernel, or the picture would show only their random patterns.
                ramp = torch.tensor([1.0, 2, 3, 4, 3, 2, 1])
                weight.copy_(weight.mean((2, 3), keepdim=True) * ramp.outer(ramp))
    return with_zeros_and_wrap(u_net.eval(), smooth_noise(3, 128, 15), stride=4)


def row(with_zeros: Tile, with_wrap: Tile) -> Tensor:
    """Both outputs two by two, side by side, with values from 0 to 1."""
    mean, deviation = with_wrap.image.mean(), with_wrap.image.std()
    left, right = (
        (1.3 * (tile.image - mean) / deviation).sigmoid().tile(2, 2)
        for tile in (with_zeros, with_wrap)
    )
    return torch.cat([anypad.pad(left, {-1: (0, _GAP)}, value=1), right], -1)


def main(path: str = "tiling.png") -> None:
    from PIL import Image

    torch.manual_seed(0)
    rows = []
    for make_tiles in (decoder_tiles, u_net_tiles):
        tiles = make_tiles()
        for name, tile in zip(("zeros", "wrap"), tiles, strict=True):
            print(f"  {name}: roll error {tile.roll_error:.0e}, seam {seam(tile.image):.1f} steps")
        rows.append(row(*tiles))
    picture = torch.cat([anypad.pad(rows[0], {1: (0, _GAP)}, value=1), rows[1]], 1)
    Image.fromarray((255 * picture).byte().permute(1, 2, 0).numpy()).save(path)


if __name__ == "__main__":
    main(*sys.argv[1:])
