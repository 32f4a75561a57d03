"""Each masking rule, and random networks: values and gradients as for each sample alone."""

import pytest
import torch
from support import masking_cases as cases
from support import random_networks
from support.masking import assert_like_alone, together

GROUPS = {"steps": cases.SEQUENCE_STEPS, **cases.SEQUENCE_CASES}
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'", "ignore:LSTM with proj")


@pytest.mark.parametrize("group", GROUPS)
def test_operators_on_sequences(group):
    torch.manual_seed(0)
    assert_like_alone(together(GROUPS[group], **cases.sequence_layers()), (1, 4), cases.SEQUENCES)


@pytest.mark.parametrize("group", cases.IMAGE_CASES)
def test_operators_on_images(group):
    torch.manual_seed(0)
    module = together(cases.IMAGE_CASES[group], **cases.image_layers())
    assert_like_alone(module, (1, 4), cases.IMAGES)


@pytest.mark.parametrize("seed", range(3))
def test_random_networks(seed):
    random_networks.check(seed)
