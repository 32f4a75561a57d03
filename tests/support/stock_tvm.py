"""Pads through TVM's own torch importer."""

import torch
import torch.nn.functional as F
from support.capturing import as_module
from support.compiled import compiled
from support.converting import noise, same
from tvm.relax.frontend.torch import from_exported_program

STOCK_CASES = [
    ("constant", lambda n: (0, n % 4)),
    *((mode, lambda n: (1, 2)) for mode in ("constant", "reflect", "replicate", "circular")),
    *((mode, lambda n: (-1, 2)) for mode in ("constant", "reflect", "replicate", "circular")),
]


def exports(mode, widths):
    """At a fixed size, and at a dynamic one."""
    module = as_module(lambda x: F.pad(x, widths(x.size(-1)), mode))
    for shapes in (None, ({2: torch.export.Dim.AUTO(min=7, max=12)},)):
        yield torch.export.export(module, (noise(1, 2, 7),), dynamic_shapes=shapes)


def stock_is_right(first):
    programs = (program for case in STOCK_CASES[first // 2 :] for program in exports(*case))
    for program in list(programs)[first % 2 :]:
        inputs = [noise(1, 2, n) for n in range(7, 13 if program.range_constraints else 8)]
        try:
            run = compiled(from_exported_program(program, unwrap_unit_return_tuple=True))
            right = all(same(run(x), program.module()(x)) for x in inputs)
        except Exception:
            right = False
        yield right
