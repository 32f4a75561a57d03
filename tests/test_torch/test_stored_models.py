"""Models that an earlier release switched and pickled. Never regenerate the file."""

from pathlib import Path

import pytest
import torch


@pytest.fixture
def stored():
    return torch.load(Path(__file__).parent / "switched_by_a62c9b1.pt", weights_only=False)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", ["wrap", "symmetric", "by axis", "twice"])
def test_a_switched_model_gives_what_it_gave_and_can_be_undone(stored, name):
    # Each has pools, an upsampling and a transposed convolution, which that release left alone.
    then = stored["models"][name]
    assert list(then["model"].state_dict()) == then["keys"]
    assert then["switched"].changed == ("0", "2", "6")
    torch.testing.assert_close(then["model"](stored["x"]), then["output"])
    then["switched"].undo()
    torch.testing.assert_close(then["model"](stored["x"]), then["undone"])


def test_a_pad_with_tensors_in_a_dict_gives_what_it_gave(stored):
    then = stored["pad"]
    assert list(then["model"].state_dict()) == then["keys"]
    assert torch.equal(then["model"](stored["x"]), then["output"])
