"""A torch module to a program that is right at every declared size."""

from anypad.core.peers import require_recent

require_recent("convert", only="torch")
