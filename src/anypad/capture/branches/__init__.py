"""Merge branches on sizes into pads.

During a capture the model's functions run from rewritten syntax trees. Where the declared sizes do
not decide a test, its statement runs once for each way through it, on proxies for the tensors.
If every way only pads, crops, rolls or computes widths, the results become one pad or roll.
"""
