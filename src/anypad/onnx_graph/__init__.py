"""ONNX graphs: analyse them, read their pads, and write new nodes."""
