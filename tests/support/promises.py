"""Calls and pickles of the first release, commit 49ad044, and the recorder that made them.

Never record again with a later anypad: the files stand for the code and models that users have.
To add a case, install that commit and run `python tests/support/promises.py` with it.
"""

import functools
import inspect
import json
import pickle
from importlib import import_module
from pathlib import Path

import dask.array as da
import jax.numpy as jnp
import numpy as np
import onnx.parser
import torch
import typer.main

import anypad

FOLDER = Path(__file__).parent.parent / "test_promises"
MODEL = """<ir_version: 9, opset_import: ["" : 19]> g (float[2, n] x) => (float[2, m] y)
<int64[4] pads = {0, 3, 0, 1}> { y = Pad<mode="reflect">(x, pads) }"""
FUNCTIONS = [
    *("pad", "pad_to", "crop_to", "pad_same", "stack", "explain", "torch.Pad"),
    *("set_num_threads", "get_num_threads", "compat.opencv.copyMakeBorder"),
    *(f"compat.{n}.pad" for n in ("numpy", "torch", "torchvision", "onnx", "tensorflow", "lax")),
    *("onnx.check", "onnx.fix", "onnx.verify", "coreml.convert", "coreml.verify"),
    *("tvm.from_onnx", "tvm.from_exported_program"),
]
CALLS = """
anypad.pad(x, 2)
anypad.pad(x, (1, 5), "reflect", axes=-1)
anypad.pad(x, ((0, 1), (2, -1)), ("replicate", "circular"))
anypad.pad(x, {0: 1, -1: (2, 0)}, {1: "symmetric"}, value={0: (7, 8)})
anypad.pad(x, {0: 1}, value=(7, 8, 9))
anypad.pad(x, (-1, 0), "zeros", interior={1: 2})
anypad.pad(x=x, widths=1, mode="edge", out=np.empty((4, 5), "f4"))
anypad.pad([[1, 2]], np.array([1, 0]))
anypad.pad(np.array(["ab"]), 1)
anypad.pad(np.ma.masked_equal(x, 1), 1, "edge")
anypad.pad(np.ma.masked_equal(x, 1), 1, value=np.ma.masked)
anypad.pad(t, (4, 1), "wrap")
anypad.pad(t, 1, value=torch.tensor(2.5))
anypad.pad(jnp.asarray(x), (-1, 3), "symmetric")
anypad.pad(da.from_array(x, 2), 4, "reflect")
anypad.pad(x.astype("u1"), 1, value=300)
anypad.pad(x, (1, 2, 3, 4))
anypad.pad(x, 1.5)
anypad.pad(x, 1, "mean")
anypad.pad_to(x, (3, None), multiple=2, side="both", mode="edge")
anypad.pad_to(x=t, size=4, axes=0, side="start", value=-1)
anypad.pad_to(x, 2)
anypad.crop_to(x, (1, 2), side="start")
anypad.pad_same(x, 3, stride=2, dilation=2, axes=(0, 1), side="both", mode="wrap")
anypad.stack([[5, 6, 7], (8,)], multiple=4, side="start", value=-1).batch
anypad.stack(arrays=[t, t[:1]], size=4).mask()
anypad.stack([x, x[:, :1]]).shapes
anypad.stack([[x[0], x[1]], [x[0]]]).batch
anypad.compat.numpy.pad(x, ((1, 0), (0, 2)), constant_values=(4, 5))
anypad.compat.numpy.pad(t, 2, "mean", stat_length=2)
anypad.compat.numpy.pad(array=x, pad_width=1, mode="reflect", reflect_type="odd")
anypad.compat.numpy.pad(np.ma.masked_equal(x, 1), 1)
anypad.compat.torch.pad(t, (-2, 2), "reflect")
anypad.compat.torch.pad(input=x, pad=[1, 0, 0, 1], value=2)
anypad.compat.torch.pad(t, (3, 0), "reflect", strict=True)
anypad.compat.torchvision.pad(t, [1, 2], fill=3, padding_mode="constant")
anypad.compat.onnx.pad(x, [1, -1], None, [1], mode="wrap")
anypad.compat.tensorflow.pad(x, [[0, 1], [2, 0]], "SYMMETRIC", name="p")
anypad.compat.lax.pad(x, np.float32(9), [(0, 0, 1), (-1, 1, 0)])
anypad.compat.opencv.copyMakeBorder(x, 1, 0, 0, 2, anypad.compat.opencv.BORDER_REFLECT)
anypad.torch.Pad({-1: (1, 2)}, "wrap")(t)
anypad.torch.ConstantPad1d((1, 0), value=3)(t)
anypad.torch.ReflectionPad2d(padding=2)(t)
anypad.explain((1, 2), "reflect", shape=(8, 3), source="torch", value=0).calls
anypad.explain(1, shape=3).output_shape
[f.status == "refused" for f in anypad.onnx.check(model, "onnxruntime", dims={"n": 2}).findings]
anypad.onnx.check(model, "onnxruntime", dims={"n": (4, None)}).ok
anypad.onnx.fix(model, "onnxruntime").report.ok
anypad.onnx.check(model, "no such target")
""".strip().splitlines()


def data():
    return torch.arange(1.0, 7.0).reshape(2, 3)


def pickled_things():
    """By name, each thing and the expression that uses it as `it`."""
    nn, pads = torch.nn, anypad.torch
    learned = pads.Pad({-1: 1}, value=nn.Parameter(torch.tensor(2.0)))
    colour = pads.Pad(1, value=torch.tensor([7.0, 8.0]), axes=1)
    model = nn.Sequential(pads.CircularPad1d((2, -1)), nn.ReLU(), learned)
    return {
        "a model": (model, "it(t), list(it.state_dict())"),
        "a buffer": (colour, "it.double()(t.double())"),
        "fills by axis": (pads.Pad(1, {0: "edge"}, value={1: (3, 4)}), "it(t)"),
        "an fx graph": (torch.fx.symbolic_trace(model), "it(t)"),
        "a partial": (functools.partial(anypad.pad_to, multiple=4, mode="edge"), "it(x)"),
        "a drop-in": (anypad.compat.torch.pad, "it(t, (1, 0))"),
        "a batch": (anypad.stack([[1, 2], [3]], side="start"), "it.batch, it.shapes, it.mask()"),
        "an error": (anypad.PadError("why"), "isinstance(it, ValueError), str(it)"),
    }


def outcome(expression, **names):
    """What a user can see of a result, as JSON holds it."""
    given = {"anypad": anypad, "np": np, "torch": torch, "jnp": jnp, "da": da}
    given |= {"t": data(), "x": data().numpy(), "model": onnx.parser.parse_model(MODEL)}
    try:
        return _seen(eval(expression, given | names))
    except (ValueError, TypeError, RuntimeError) as error:
        return {"raises": type(error).__name__}


def _seen(result):
    if isinstance(result, list | tuple):
        return [_seen(entry) for entry in result]
    if not hasattr(result, "dtype"):
        return result
    values = result.compute(scheduler="sync") if isinstance(result, da.Array) else result
    return {"type": type(result).__name__, "dtype": str(result.dtype), "values": values.tolist()}


def parameters(name):
    found = inspect.signature(functools.reduce(getattr, name.split("."), anypad)).parameters
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in found.values()
    ]


def options():
    commands = typer.main.get_command(import_module("anypad.cli").app).commands
    return {
        name: sorted(flag for p in command.params for flag in p.opts if flag.startswith("-"))
        for name, command in commands.items()
    }


def record():
    things = pickled_things()
    stored = {name: pickle.dumps(thing, 4) for name, (thing, _) in things.items()}
    (FOLDER / "first_release.pickle").write_bytes(pickle.dumps(stored, 4))
    lines = [
        *({"function": name, "parameters": parameters(name)} for name in FUNCTIONS),
        *({"command": name, "options": flags} for name, flags in options().items()),
        *({"call": call, "gives": outcome(call)} for call in CALLS),
        *(
            {"pickle": k, "use": use, "gives": outcome(use, it=it)}
            for k, (it, use) in things.items()
        ),
    ]
    (FOLDER / "first_release.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


if __name__ == "__main__":
    record()
