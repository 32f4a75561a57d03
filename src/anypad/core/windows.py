"""Compute the widths that a sliding window implies, as in a convolution or a pool."""

from dataclasses import dataclass

from anypad.core.sizes import INTEGERS, Arithmetic, Size


@dataclass(frozen=True)
class Window:
    kernel: Size
    stride: Size = 1
    dilation: Size = 1

    @property
    def reach(self) -> Size:
        """The kernel's length with its dilation."""
        return (self.kernel - 1) * self.dilation + 1

    def same(self, length: Size, sizes: Arithmetic = INTEGERS) -> Size:
        """The least padding, of both sides together, that gives `ceil(length / stride)` windows."""
        spare = (length + self.stride - 1) // self.stride * self.stride - length
        return sizes.maximum(self.reach - self.stride + spare, 0)

    def rounded_up(self, after: int) -> int:
        """The width after the data with which a pool that rounds down gets `ceil_mode`'s windows.

        Rounding up is `stride - 1` more. But a last window that starts past the data is dropped,
        and no window does that while the width is under the reach.
        """
        return int(max(min(after + self.stride - 1, self.reach - 1), after - 1))
