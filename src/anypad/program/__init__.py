"""Passes over a captured torch program."""
