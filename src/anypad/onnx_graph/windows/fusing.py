"""Fuse a pad that computes TensorFlow's SAME into the convolution after it, where it is free."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

import onnx_ir as ir
import sympy

from anypad.core.sizes import Size
from anypad.lowering.target import Site
from anypad.onnx_graph.analysis.walk import Analysis
from anypad.onnx_graph.backend import Backend, has_run_time_widths, mode_of
from anypad.onnx_graph.reader import PadNode
from anypad.onnx_graph.windows.reader import window_site
from anypad.onnx_graph.writing.draft import Draft
from anypad.onnx_graph.writing.edit import Editor
from anypad.sizes.prover import UNKNOWNS
from anypad.sizes.reals import NotUnderstood


def fuse_same_pads(
    model: ir.Model, pads: Sequence[PadNode], facts: Analysis, backend: Backend
) -> bool:
    """Whether it changed the model. A runtime fuses only constant widths by itself."""
    editor, changed = Editor(model), False
    for pad in pads:
        data, result = pad.node.inputs[0], pad.node.outputs[0]
        if data is None or pad.site is None or result.is_graph_output() or len(result.uses()) != 1:
            continue
        ((conv, index),) = result.uses()
        with contextlib.suppress(NotUnderstood):
            if index == 0 and _is_same(pad.site, conv, facts, backend):
                conv.attributes.pop("pads", None)
                conv.attributes["auto_pad"] = ir.AttrString("auto_pad", "SAME_UPPER")
                editor.replace_node(pad.node, Draft(facts.opset), [data])
                changed = True
    if changed:
        editor.finish()
    return changed


def _is_same(pad: Site, conv: ir.Node, facts: Analysis, backend: Backend) -> bool:
    zeros = mode_of(pad) == "constant" and pad.fills == (0,) and has_run_time_widths(pad)
    if not zeros or conv.op_type != "Conv" or conv not in facts.windows:
        return False
    site, widths = window_site(conv, facts), {p.axis: (p.before, p.after) for p in pad.spec.active}
    if any(s.auto_pad or s.before or s.after for s in site.slides) or widths.keys() & {0, 1}:
        return False
    slides = tuple(replace(slide, auto_pad="SAME_UPPER") for slide in site.slides)
    same = replace(site, slides=slides, shape=pad.shape, fixed=False, states_pads=False)
    return backend.judge_window(same).runs and all(
        pad.sizes.proves(1, length) and _is_always_zero(stated - given, facts)
        for axis, slide, length in same.axes
        for stated, given in zip(slide.stated(length), widths.get(axis, (0, 0)), strict=True)
    )


def _is_always_zero(size: Size, facts: Analysis) -> bool:
    return UNKNOWNS.possible(sympy.Ne(facts.expanded(size), 0, evaluate=False)) is False
