"""Without the compiled kernel, anypad gives the same results through NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import strategies

from anypad import kernel
from anypad.arrays import ndarray
from anypad.kernel import fallback

RECORD = np.dtype([("small", "u1"), ("large", "f8")], align=True)


@settings(max_examples=200)
@given(st.data(), strategies.shapes(), st.sampled_from(["u1", ">f4", "c16", "S3", RECORD]))
def test_bits_and_memory_order_are_the_kernels(data, shape, dtype):
    x, spec = data.draw(strategies.arrays(shape, dtype)), data.draw(strategies.specs(shape))
    fills, found = data.draw(strategies.fills(spec, shape, dtype)), []
    for module in (kernel, fallback):
        out = module.empty_like(x, spec.output_shape(shape))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(kernel, "is_native", module is kernel)
            ndarray.pad_into(x, spec, fills, out)
        steps = [step for step, n in zip(out.strides, out.shape, strict=True) if n > 1 and out.size]
        found.append((steps, out.view(f"V{out.itemsize}").tobytes()))
    assert found[0] == found[1]
