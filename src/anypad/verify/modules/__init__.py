"""An eager torch module or an exported program as the reference."""
