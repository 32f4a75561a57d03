"""`convert(static=...)`: models of fixed shapes that are right at every declared size."""
