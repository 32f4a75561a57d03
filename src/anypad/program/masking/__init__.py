"""Rewrite one sample's program so that it runs on padded data and gives the same results.

Each axis whose length depends on the sample has an *extent*, the expression for that length, and
a *capacity*, its length in the padded tensor. `transform` walks the program once, and a rule for
each operator writes it at the capacities, with the masks and gathers that it needs.

The rules keep one invariant: the padding holds finite numbers of an ordinary size. The inputs are
masked first, and an operator such as `log` or `div` gets a safe number in its operand's padding.
No result reads the padding, so its gradient is zero, and zero times a finite number stays zero.
"""
