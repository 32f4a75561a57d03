"""Random networks from the operators that have a masking rule, each against its samples alone."""

import random
import sys

import torch
from support.masking import Net, assert_like_alone
from support.masking_cases import SEQUENCE_CASES, SEQUENCE_STEPS, sequence_layers

# These multiply the length, so a network has one of them at most.
_GROWING = {"transposed", "strided", "cat", "nearest", "interleave"}
_ENDS = {name: case for group in SEQUENCE_CASES.values() for name, case in group.items()}
# Their results jump at a tie, which a pad or a pool makes, or their table has a fixed length.
_LEFT_OUT = {"max", "argmax", "sort", "topk", "gather", "embedding", "cumulative", "any", "stft"}


def check(seed):
    choice = random.Random(seed)
    names = choice.sample(sorted(SEQUENCE_STEPS.keys() - _GROWING), choice.randint(2, 4))
    names.insert(choice.randint(0, len(names)), choice.choice(sorted(_GROWING)))
    end, skipped_from = choice.choice(sorted(_ENDS.keys() - _LEFT_OUT)), choice.choice(names)

    def network(m, x):
        for name in names:
            if name == skipped_from:
                summary = x.mean(-1, keepdim=True)
            x = SEQUENCE_STEPS[name](m, x)
        return {f"seed {seed}: {names}": x, f"seed {seed}: {end}": _ENDS[end](m, x + summary)}

    torch.manual_seed(seed)
    sizes = [(length,) for length in choice.sample(range(7, 24), 4)]
    assert_like_alone(Net(network, **sequence_layers()), (1, 4), sizes)


def main(count, first):
    failed = 0
    for seed in range(first, first + count):
        try:
            check(seed)
        except Exception as error:
            failed += 1
            print(f"seed {seed}: {type(error).__name__}: {' '.join(str(error).split())[:400]}")
    print(f"{count} networks, {failed} failed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
