"""Every private name of torch that padding a tensor uses, and what happens without it.

Those that capture uses are in `anypad.capture.hooks`, because they load SymPy.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from anypad.core.peers import private, require_recent

require_recent("torch", only="torch")


def _yes(*_: object) -> bool:
    return True


def _no(*_: object) -> bool:
    return False


def _empty_strided(shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> Any:
    return torch.empty_strided(shape, strides, dtype=dtype, device="cpu")


def is_thin_subclass(x: torch.Tensor) -> bool:
    """Whether it is an ordinary tensor in another class, and no stand-in of torch's own."""
    own = type(x).__module__.startswith("torch.")
    return not own and type(x).__torch_dispatch__ is torch.Tensor.__torch_dispatch__


# Without one of these, the answer is the cautious one: pads then run in torch's own operators.
transforming = private("torch._C:_are_functorch_transforms_active", _yes)
dispatch_modes = private("torch._C:_len_torch_dispatch_stack", _yes)
function_modes = private("torch._C:_is_torch_function_mode_enabled", _yes)
pre_dispatch_modes = private("torch._ops:_len_torch_dispatch_stack_pre_dispatch", _yes)
any_autocast = private("torch._C:_is_any_autocast_enabled", _yes)
is_flagged_as_zeros = private("torch:Tensor._is_zerotensor", _yes)
has_storage = private("torch._C:_has_storage", _no)
FORWARD_LEVEL = "_current_level"
forward_mode = vars(forward_ad) if FORWARD_LEVEL in vars(forward_ad) else {FORWARD_LEVEL: 0}

# These have a public form that is slower, or that keeps less of a tensor's layout.
is_tracing = private("torch._C:_is_tracing", torch.jit.is_tracing)  # type: ignore[attr-defined]
copying_pad = private("torch._C:_nn.pad", torch.ops.aten.pad)
# The allocator of Inductor's kernels skips the dispatcher, which costs more than a small pad.
empty_strided = private("torch._C:_dynamo.guards._empty_strided_cpu", _empty_strided)
memory_format_of = private(
    "torch._prims_common:suggest_memory_format", lambda x: torch.contiguous_format
)
convolution_backend = private("torch._C:_select_conv_backend", _no)
EXTENSION_FILE = private("torch._C:__file__", "")

# Without one of these, the feature that needs it raises an error that names it.
without_autocast = private("torch._C:_DisableAutocast")
get_tracing_state = private("torch._C:_get_tracing_state")
set_tracing_state = private("torch._C:_set_tracing_state")
traced_value = private("torch._C:_get_value_trace")
quantized_by_tensor = private("torch:_make_per_tensor_quantized_tensor")
quantized_by_channel = private("torch:_make_per_channel_quantized_tensor")
has_kernel_for = private("torch._C:_dispatch_has_kernel_for_dispatch_key")
CONV_METHOD = "_conv_forward"
"""The method of torch's convolution layers that pads and convolves."""
OUTPUT_PADDING_METHOD = "_output_padding"
"""The method of torch's transposed convolutions that turns `output_size` into an output padding."""
REPLICATE_METHOD = "_replicate_for_data_parallel"
"""The method of a module that makes DataParallel's shallow copy of it."""
guard_or_raise = private("torch:_check_with")
assert_in_graph = private("torch:ops.aten._assert_scalar.default")
