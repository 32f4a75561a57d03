"""`anypad.collate`: pad samples with ragged fields into one batch of the same structure."""

from collections.abc import Iterable, Mapping
from typing import Any

from anypad.arrays import is_instance
from anypad.collating.fields import DEFAULTS, Field
from anypad.collating.structure import Group, apply_setting, describe_path, gather
from anypad.core.errors import PadError, with_prefix
from anypad.fitting import Lengths, Side


def collate(
    samples: Iterable[Any],
    *,
    value: Any = 0,
    side: Side | Mapping[Any, Any] = "end",
    multiple: Lengths = None,
    size: Lengths = None,
    axis: int | tuple[int, ...] | Mapping[Any, Any] = 0,
    lengths: bool = False,
    mask: bool = False,
) -> Any:
    """Pad each field of the samples to its longest, and stack it. It is a `collate_fn`.

    A sample is an array, or a dict, tuple or dataclass of them, nested to any depth. Each of
    `value`, `side`, `multiple`, `size` and `axis` is one setting, or `{key: setting}`.

    Args:
        value: The fill.
        side: `"start"`, `"end"` or `"both"`.
        multiple: Rounds the time axis up.
        size: A fixed length for the time axis. A longer sample is an error.
        axis: Which axis of a field is time, or a tuple of axes, such as height and width.
        lengths: Also return each sample's length in time, in the samples' structure. A tuple of
            axes gives a column for each.
        mask: Also return (batch, time) masks that are True on data, in the samples' structure.
            No other axis may need padding.

    Returns:
        The batch, or a tuple of the batch and what else was asked for, in the order above.
    """
    if type(samples) is not list and (
        isinstance(samples, Mapping) or not isinstance(samples, Iterable)
    ):
        raise TypeError(f"collate takes a list of samples, not a {type(samples).__name__}")
    column = list(samples)
    if not column:
        raise PadError("cannot collate no samples, which have no structure; give one at least")
    fields: list[Field] = []
    tree = gather(column, (), fields)
    if type(tree) is Group and isinstance(value, (list, tuple)):
        raise TypeError(
            "value is one fill, or {key: fill}; the key of a tuple's field is its index"
        )
    given = {"value": value, "side": side, "multiple": multiple, "size": size, "axis": axis}
    for name, setting in given.items():
        if setting is not DEFAULTS[name]:
            apply_setting(name, setting, fields)

    for field in fields:
        try:
            field.collate(lengths, mask)
        except (PadError, TypeError) as error:
            raise with_prefix(error, f"cannot collate {describe_path(field.path)}") from None
    of_numbers = [field for field in fields if field.holds_plain_numbers]
    if of_numbers and any(is_instance(field.items[0], "torch", "Tensor") for field in fields):
        for field in of_numbers:
            field.convert_to_torch()

    results = [tree.build("batch")]
    if lengths:
        results.append(tree.build("lengths"))
    if mask:
        results.append(tree.build("mask"))
    return tuple(results) if lengths or mask else results[0]
