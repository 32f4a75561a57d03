"""Write a pad in the operators that a target can run: `choose` picks how, and `emit` does it."""
