import gc

import pytest


@pytest.fixture(scope="module", autouse=True)
def _quick_collections():
    """coremltools collects garbage in each conversion, which is slow with torch loaded."""
    gc.freeze()
    yield
    gc.unfreeze()
