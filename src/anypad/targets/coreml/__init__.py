"""Core ML: the code that runs inside coremltools, and an evaluator for its programs."""
