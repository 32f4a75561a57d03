"""Hides TensorFlow from every process but that of its own tests.

coremltools imports TensorFlow wherever it is installed, which takes seconds in each process.
"""

raise ModuleNotFoundError("TensorFlow is hidden here; see tests/conftest.py", name="tensorflow")
