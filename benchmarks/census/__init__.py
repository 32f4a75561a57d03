"""Convert architectures that were drawn at random from five model libraries: `make census`."""
