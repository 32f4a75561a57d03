"""A short rule for each operator, by kind. Importing a file enters its rules in the table."""

from anypad.program.masking.rules import (  # noqa: F401
    creation,
    indexing,
    norms,
    pointwise,
    products,
    recurrent,
    reductions,
    reshaping,
    resizing,
    rewrites,
    slicing,
    windows,
)
