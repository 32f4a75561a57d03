"""Capture a torch module as a program, with its branches on sizes merged or announced."""

from anypad.core.peers import require_recent

require_recent("convert", only="torch")
