"""Make a Relax module refuse the sizes outside its range, with assertions in its `main`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from tvm import relax, tirx

from anypad.core.errors import PadError, brief
from anypad.core.sizes import IndexOp
from anypad.sizes import input_checks
from anypad.sizes.input_checks import Check, Length
from anypad.targets.tvm import hooks
from anypad.targets.tvm.hooks import Expr
from anypad.targets.tvm.kernel import TIR_OPERATORS


def guarded(module: Any, names: Sequence[str], checks: Sequence[Check]) -> Any:
    """`names` are what the checks call the first parameters of `main`.

    TVM itself checks the fixed axes, and that axes with one symbol are equal.
    """
    if not checks:
        return module
    main = module["main"]
    parameters = [relax.Var(old.name, old.ty) for old in main.params]
    inputs = dict(zip(names, parameters, strict=False))

    def length(of: Length) -> Expr:
        if of.axis is None:
            raise PadError(f"TVM cannot check the integer input {brief(of.input)}; make it fixed")
        return inputs[of.input].ty.shape[of.axis]

    def apply(name: IndexOp, *operands: Any) -> Expr:
        typed = (tirx.IntImm("int64", x) if isinstance(x, int) else x for x in operands)
        return TIR_OPERATORS[name](*typed)

    builder = relax.BlockBuilder()
    with builder.function("guard", parameters):
        steps = []
        for check in checks:
            fault = input_checks.compute(check.fault, length, apply)
            message = f"the size is refused: {check.message}."
            steps.append(hooks.assert_zero(builder, fault, message, parameters[0]))
        passed = [hooks.after(builder, steps, x) for x in parameters]
        builder.emit_func_output(relax.Tuple(passed))
    # The old parameters become variables, so each kernel runs after the assertions.
    bindings = [relax.VarBinding(old, x) for old, x in zip(main.params, passed, strict=True)]
    blocks = [*builder.get()["guard"].body.blocks, relax.BindingBlock(bindings), *main.body.blocks]
    # The result depends on them too, in case it reads no input's data.
    result = relax.Var("checked", main.body.body.ty)
    last = relax.VarBinding(result, hooks.passing(steps, main.body.body))
    body = relax.SeqExpr([*blocks, relax.BindingBlock([last])], result)
    module["main"] = builder.normalize(
        relax.Function(parameters, body, main.ret_ty, main.is_pure, main.attrs)
    )
    return module


def with_ranges(module: Any, name: str, text: str) -> Any:
    """A copy with one more function, which returns the bytes of the text."""
    builder = relax.BlockBuilder(module)
    with builder.function(name, []):
        builder.emit_func_output(relax.const(np.frombuffer(text.encode(), np.uint8)))
    return builder.get()
