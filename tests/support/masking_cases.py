"""Calls of the operators that have a masking rule, on data of (1, 4, T) or (1, 4, H, W)."""

import math

import torch
from torch import nn
from torch.nn import functional as F

import anypad

SEQUENCES = ((11,), (7,), (8,), (14,), (17,))
IMAGES = ((8, 10), (6, 6), (7, 11), (12, 7), (9, 9))


def sequence_layers():
    return {
        "conv": nn.Conv1d(4, 4, 3, padding=1),
        "strided": nn.Conv1d(4, 4, 4, stride=3, padding=2, dilation=2, groups=2),
        "same": nn.Conv1d(4, 4, 5, padding="same", padding_mode="reflect"),
        "up": nn.ConvTranspose1d(4, 4, 5, stride=2, padding=1, output_padding=1),
        "group": nn.GroupNorm(2, 4),
        "instance": nn.InstanceNorm1d(4, affine=True),
        "batch": nn.BatchNorm1d(4).eval(),
        "linear": nn.Linear(4, 4),
        "prelu": nn.PReLU(4),
        "table": nn.Embedding(40, 4),
        "lstm": nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True),
        "projected": nn.LSTM(4, 3, proj_size=2, bias=False),
        "gru": nn.GRU(4, 2, bidirectional=True),
        "heads": nn.MultiheadAttention(4, 2, batch_first=True),
        "encoder": nn.TransformerEncoderLayer(4, 2, 8, dropout=0, batch_first=True),
    }


def image_layers():
    return {
        "conv": nn.Conv2d(4, 4, 3, padding=1),
        "strided": nn.Conv2d(4, 4, (3, 2), stride=2, padding=(1, 0), padding_mode="circular"),
        "up": nn.ConvTranspose2d(4, 4, 4, stride=2, padding=1),
        "group": nn.GroupNorm(2, 4),
        "instance": nn.InstanceNorm2d(4, affine=True),
        "linear": nn.Linear(4, 4),
        "lstm": nn.LSTM(4, 2, batch_first=True, bidirectional=True),
        "grid": nn.Parameter(torch.randn(1, 4, 3, 3)),
    }


def n(x):
    return x.shape[-1]


def steps(x):
    return torch.arange(n(x))


def heads(x):
    return x.mT.unflatten(-1, (2, 2)).transpose(1, 2)


def attend(x, keys=None, **options):
    keys = x if keys is None else keys
    y = F.scaled_dot_product_attention(heads(x), heads(keys), heads(keys.cos()), **options)
    return y.transpose(1, 2).flatten(2).mT


def written_through_views(m, x):
    y = x.clone()
    early = y[:, :2]
    y[:, 1:, -3:] += x[:, :3, :3]
    y.mT[:, 0].mul_(2)
    y[..., ::2] = y[..., ::2].sin().detach()
    y.view(1, 2, 2, -1)[:, 1].relu_()
    return torch.cat([early, y[:, 2:]], 1)


def written_at_indices(m, x):
    y = x.clone()
    y[y < 0] = 0.5
    y[:, :, torch.tensor([0, -1])] = x[..., :2]
    return y.index_put((torch.tensor([0]), steps(x) % 4, steps(x) // 2), x[0, 0], accumulate=True)


def without_gradient(m, x):
    with torch.no_grad():
        scale = x.mean(-1, keepdim=True)
    return x * scale


def written_without_gradient(m, x):
    y, z = x.clone(), x.clone()
    with torch.no_grad():
        y[:, 1:].clamp_(-0.5, 0.5)
    z.detach().round_()
    return y * z * x


def viewed_in_a_block(m, x):
    y = x.clone()
    with torch.autocast("cpu", enabled=False):
        part = y[:, :2]
    part += 1
    return y


def broadcast_from_a_pad(m, x):
    first = F.pad(x[..., :2], (0, 1)).flip(-1)[..., -1:]
    return m.conv(first.expand_as(x))


def spectrum(x):
    window = torch.hann_window(6, dtype=x.dtype)
    return torch.stft(x[:, 0], 6, 2, window=window, return_complex=True), window


def skewed(m, x):
    scores = F.pad(x.mT @ x, (0, 1)).flatten(1)
    return scores.view(1, n(x) + 1, n(x))[:, :4]


# These give a sequence with four channels that is no shorter, so they follow each other freely.
SEQUENCE_STEPS = {
    "conv": lambda m, x: m.conv(x),
    "same": lambda m, x: m.same(x),
    "even kernel": lambda m, x: F.conv1d(x, m.strided.weight, padding="same", groups=2),
    "transposed": lambda m, x: m.up(x),
    "strided": lambda m, x: m.strided(x.repeat(1, 1, 4)),
    "group norm": lambda m, x: m.group(x),
    "instance norm": lambda m, x: m.instance(x),
    "batch norm": lambda m, x: m.batch(x),
    "layer norm": lambda m, x: F.layer_norm(m.linear(x.mT), (4,)).mT,
    "prelu": lambda m, x: m.prelu(x),
    "relu": lambda m, x: x.relu(),
    "poles": lambda m, x: (x.abs() + 0.1).log() + x / x.norm(dim=1, keepdim=True).clamp(min=0.1),
    "by length": lambda m, x: x / n(x) + x * n(x) ** -0.5 - (steps(x) >= n(x) - 2).double(),
    "softmax": lambda m, x: x.softmax(-1) + x.log_softmax(-1) + x.softmax(1),
    "centered": lambda m, x: x - x.mean(-1, keepdim=True) + x.amax(-1, keepdim=True),
    "cumsum": lambda m, x: x.cumsum(-1).tanh(),
    "flip": lambda m, x: x.flip(-1, 1),
    "roll": lambda m, x: x.roll((2, 1), (-1, 1)),
    "max pool": lambda m, x: F.max_pool1d(x, 3, 1, 1),
    "average pool": lambda m, x: F.avg_pool1d(x, 3, 1, 1, count_include_pad=False),
    "constant pad": lambda m, x: F.pad(x, (1, 2), value=1.5),
    "zero pad": lambda m, x: F.pad(x, (0, -n(x) % 4)),
    "front pad": lambda m, x: F.pad(x, (-n(x) % 3, 1)),
    "reflect": lambda m, x: F.pad(x, (2, 3), "reflect"),
    "causal reflect": lambda m, x: F.pad(x, (3, 0), "reflect"),
    "replicate": lambda m, x: F.pad(x, (-1, 3), "replicate"),
    "circular": lambda m, x: F.pad(x, (2, 1), "circular"),
    "cat": lambda m, x: torch.cat([x[..., :1], x[..., -3:], x, x[..., n(x) // 2 :]], -1),
    "nearest": lambda m, x: F.interpolate(x, scale_factor=2),
    "linear resize": lambda m, x: F.interpolate(x, size=n(x) + 3, mode="linear"),
    "attention": lambda m, x: attend(x),
    "causal attention": lambda m, x: attend(x, is_causal=True),
    "interleave": lambda m, x: torch.stack([x, -x], -1).flatten(2),
    "gru": lambda m, x: m.gru(x.permute(2, 0, 1))[0].permute(1, 2, 0),
    "views": written_through_views,
}
SEQUENCE_CASES = {
    "reductions": {
        "sum": lambda m, x: x.sum(-1) + x.tanh().prod(-1) + x.logsumexp(-1) + x.amin(-1),
        "everything": lambda m, x: (x.mean() + x.max() + x.sum() + x.std()).reshape(1),
        "any": lambda m, x: (x > 2).any(-1) ^ (x > -1).all(-1),
        "no axes": lambda m, x: (x > 0).any(dim=()),
        "both ends": lambda m, x: sum(x.detach().aminmax(dim=-1)),
        "max": lambda m, x: x.max(-1).values + x.min(-1).indices,
        "argmax": lambda m, x: x.argmax(-1) + x.argmin(),
        "var": lambda m, x: x.var(-1) + sum(torch.std_mean(x, -1, correction=0)),
        "norm": lambda m, x: x.norm(dim=-1) + x.norm(1, -1) + x.norm(-math.inf, -1),
        "normalize": lambda m, x: F.normalize(x, dim=-1) + F.cosine_similarity(x, x.cos()),
        "whole layer norm": lambda m, x: F.layer_norm(x, x.shape[1:]),
        "cumulative": lambda m, x: x.cumprod(-1) + x.cummax(-1).values + x.logcumsumexp(-1),
        "sort": lambda m, x: x.sort(-1).values + x.argsort(-1, descending=True),
        "topk": lambda m, x: x.topk(3).values + x.topk(3, largest=False).indices,
        "fixed axis": lambda m, x: F.glu(x, 1) + x.median(1).values,
        "loss": lambda m, x: F.mse_loss(x, x.flip(-1)).reshape(1),
        "two operands": lambda m, x: torch.max(x, x.cos()),
    },
    "positions": {
        "ends": lambda m, x: x[..., -1] + x[..., 0] + x[..., n(x) // 2],
        "steps": lambda m, x: x[..., 1:-1:3],
        "narrow": lambda m, x: x.narrow(-1, n(x) - 5, 4),
        "leftover": lambda m, x: m.conv(x[..., : 2 + n(x) % 4]),
        "split": lambda m, x: torch.cat(x.split([3, n(x) - 3], -1)[::-1], -1),
        "unbind": lambda m, x: torch.stack(x.unbind(1)[::-1], 1),
        "frames": lambda m, x: x.unfold(-1, 4, 2).sum(-2),
        "channels into time": lambda m, x: x.flatten(1).cumsum(-1),
        "halves": lambda m, x: F.pad(x, (0, n(x) % 2)).view(1, 4, 2, -1).sum(2),
        "repeat": lambda m, x: x.repeat_interleave(2, -1) + x.tile(2),
        "skew": skewed,
        "diff": lambda m, x: x.diff(),
        "index": lambda m, x: x[:, :, steps(x).flip(0)] + x[:, [3, 2, 1, 0]] + x[..., [-2]],
        "apart": lambda m, x: x.mT.unsqueeze(1)[[0], :, steps(x) // 2].movedim(0, -1),
        "index select": lambda m, x: x.index_select(-1, steps(x) // 2),
        "gather": lambda m, x: x.gather(-1, x.argsort(-1)),
        "scatter": lambda m, x: x.scatter_add(-1, (steps(x) // 3).expand_as(x), x.sin()),
        "index put": written_at_indices,
        "embedding": lambda m, x: m.table(n(x) - steps(x))[None] + F.one_hot(x.argmax(1), 4),
        "ranges": lambda m, x: x * torch.arange(0.5, n(x)) + torch.arange(n(x), 0, -1),
        "triangle": lambda m, x: (x.mT @ x).tril(-1) + torch.eye(n(x)) + x.new_full((1,), n(x)),
        "anypad": lambda m, x: anypad.pad(x, {-1: (9, 20)}, "symmetric"),
        "no grad": without_gradient,
        "unseen writes": written_without_gradient,
        "view from a block": viewed_in_a_block,
        "broadcast from a pad": broadcast_from_a_pad,
        "negative base": lambda m, x: x[..., :1] ** torch.full_like(x, 3),
    },
    "windows": {
        "ceil max": lambda m, x: F.max_pool1d(x - 5, 3, 2, ceil_mode=True),
        "ceil average": lambda m, x: F.avg_pool1d(x, 3, 2, 1, ceil_mode=True),
        "adaptive": lambda m, x: F.adaptive_avg_pool1d(x, 3) + F.adaptive_max_pool1d(x, 3),
        "uneven nearest": lambda m, x: F.interpolate(x, scale_factor=1.5),
        "exact nearest": lambda m, x: F.interpolate(x, size=5, mode="nearest-exact"),
        "corners": lambda m, x: F.interpolate(x, size=9, mode="linear", align_corners=True),
        "own weights": lambda m, x: F.conv1d(x, m.conv.weight * x.mean(), padding=1),
        "stft": lambda m, x: spectrum(x)[0].abs(),
        "istft": lambda m, x: torch.istft(spectrum(x)[0] * 2, 6, 2, window=spectrum(x)[1]),
    },
    "attention": {
        "cross": lambda m, x: attend(x, x[..., ::2], is_causal=True),
        "band": lambda m, x: attend(x, attn_mask=(steps(x)[:, None] - steps(x)).abs() < 2),
        "bias": lambda m, x: attend(x, attn_mask=x.mT @ x),
        "written out": lambda m, x: (
            (x.mT @ x).masked_fill(steps(x)[:, None] > steps(x), -math.inf).softmax(-1) @ x.mT
        ),
        "einsum": lambda m, x: torch.einsum("...ct,...dt->...cd", x, x.sin()),
        "linear over time": lambda m, x: F.linear(x, x[0].cos(), x[0, :, 0]),
        "heads": lambda m, x: m.heads(x.mT, x.mT, x.mT)[0],
        "encoder": lambda m, x: m.encoder(x.mT),
    },
    "recurrent": {
        "lstm": lambda m, x: m.lstm(x.mT)[0],
        "states": lambda m, x: torch.cat(m.lstm(x.mT)[1]).transpose(0, 1),
        "projected": lambda m, x: m.projected(x.permute(2, 0, 1))[1][1][0],
        "given state": lambda m, x: m.gru(x.permute(2, 0, 1), x[..., -1].view(2, 1, 2))[1][1],
    },
}


def tokens(x):
    return x.flatten(2).mT


def windows(m, x):
    x = F.pad(x, (0, -x.shape[3] % 3, 0, -x.shape[2] % 3))
    rows, columns = x.shape[2] // 3, x.shape[3] // 3
    tiles = x.view(4, rows, 3, columns, 3).permute(1, 3, 0, 2, 4).reshape(-1, 4, 3, 3)
    tiles = m.group(m.conv(tiles)).view(rows, columns, 4, 3, 3)
    return tiles.permute(2, 0, 3, 1, 4).reshape(x.shape)


IMAGE_CASES = {
    "layers": {
        "conv": lambda m, x: m.up(m.instance(m.strided(m.group(m.conv(x))))),
        "pools": lambda m, x: F.max_pool2d(x.relu(), 3, 2, 1) + F.max_pool2d(x - 5, 3, 2, 1),
        "average": lambda m, x: F.avg_pool2d(x, 3, 2, 1, True, False),
        "adaptive": lambda m, x: F.adaptive_avg_pool2d(x, (3, 1)) + F.adaptive_max_pool2d(x, 3),
        "bilinear": lambda m, x: F.interpolate(x, scale_factor=2, mode="bilinear"),
        "bicubic": lambda m, x: x + F.interpolate(m.grid, x.shape[2:], mode="bicubic"),
        "antialiased": lambda m, x: (
            F.interpolate(x, (4, 9), mode="bilinear", antialias=True)
            + F.interpolate(x, (4, 9), mode="bicubic", antialias=True)
        ),
        "antialiased table": lambda m, x: (
            x + F.interpolate(m.grid, x.shape[2:], mode="bicubic", antialias=True)
        ),
        "shuffle": lambda m, x: m.conv(F.pixel_shuffle(x, 2).expand(-1, 4, -1, -1)),
        "reflect": lambda m, x: F.pad(x, (1, 2, 3, 0), "reflect"),
        "columns": lambda m, x: F.fold(F.unfold(x, 3, padding=1), x.shape[2:], 3, padding=1),
    },
    "merged axes": {
        "tokens": lambda m, x: m.linear(tokens(x)),
        "and back": lambda m, x: m.conv(attend(x.flatten(2)).reshape(x.shape)),
        "class token": lambda m, x: attend(torch.cat([x[..., 0, :1], x.flatten(2)], -1)),
        "two orders": lambda m, x: (
            tokens(x) + tokens(x.mT) + torch.arange(n(x.flatten(2)))[:, None]
        ),
        "swapped": lambda m, x: x.flatten(2).view(1, 4, x.shape[3], x.shape[2]),
        "argmax": lambda m, x: x.flatten(2).argmax(-1) + x.flatten(1).softmax(-1).amax(),
        "rows": lambda m, x: m.lstm(x[0].permute(1, 2, 0))[0][None],
        "windows": windows,
    },
}
