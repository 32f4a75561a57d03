"""Give the C++ kernel access to torch's tensors, allocator and threads."""

import ctypes
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray

from anypad import kernel
from anypad.arrays.tensors import hooks
from anypad.kernel import fallback


def _address(name: str) -> int:
    """Find a function of torch's stable C interface. With 0, the kernel uses its own threads."""
    # Windows does not look for a name in the libraries that a library depends on.
    windows = Path(torch.__file__).parent / "lib" / "torch_cpu.dll"
    try:
        library = ctypes.CDLL(str(windows) if sys.platform == "win32" else hooks.EXTENSION_FILE)
        return ctypes.cast(library[name], ctypes.c_void_p).value or 0
    except (OSError, AttributeError):
        return 0


_reads_tensors = kernel.use_torch(
    torch,
    getattr(torch.Tensor, "__dlpack_c_exchange_api__", None),
    hooks.empty_strided,
    _address("torch_parallel_for"),
    _address("torch_get_num_threads"),
)
view: Callable[[torch.Tensor], NDArray[Any]] = kernel.view if _reads_tensors else fallback.view
