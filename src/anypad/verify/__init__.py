"""What every target's verification shares: sizes, made-up values, the comparison, the worker."""
