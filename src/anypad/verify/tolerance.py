"""How far a result may differ from the reference."""

# How far a result may differ. Runtimes add up in different orders.
EXACT, FLOAT, HALF, QUANTIZED = 0.0, 0.001, 0.02, 0.05
ROUNDED = 2**-11


def share_for(moves_only: bool, half: bool, quantized: bool = False) -> float:
    """For a model that only moves data or not, in 16-bit floats or not."""
    if moves_only:
        return ROUNDED if half else EXACT
    return QUANTIZED if quantized else HALF if half else FLOAT


def allowed(share: float) -> str:
    if share == EXACT:
        return "The model only moves data, so it must match exactly."
    if share == ROUNDED:
        return "The model only moves data, so it must match but for rounding to 16 bits."
    if share == QUANTIZED:
        return f"An output may differ by {share:g} of its largest magnitude."
    return f"An element may differ by {share:g} of its own magnitude plus the output's median one."
