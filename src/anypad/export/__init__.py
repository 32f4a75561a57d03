"""A torch module to a program that is right at every declared size."""
