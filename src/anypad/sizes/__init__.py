"""Arithmetic on symbolic sizes with declared ranges. Nothing here imports a framework."""
