import pytest
import torch


@pytest.fixture
def seeded_on_one_thread():
    """On tiny tensors, torch's threads only wait for each other."""
    threads = torch.get_num_threads()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
