"""Random functions that pad the last axis behind branches, as source in a file."""

import random
import runpy


def _condition(rng):
    k, t = rng.randint(2, 7), rng.randint(4, 40)
    simple = [f"n % {k}", f"n % {k} == {rng.randrange(k)}", f"n < {t}", f"n >= {t}", f"n == {t}"]
    simple += [f"n / {k} != n // {k}", f"n // {k} % 2", f"{t - 9} < n <= {t}", f"n in ({k}, {t})"]
    a, b = rng.sample(simple, 2)
    return rng.choice([a, a, f"{a} or {b}", f"not ({a}) and {b}"])


def _width(rng):
    """From 0 to 5, which any length from 6 up can reflect."""
    k, t = rng.randint(2, 5), rng.randint(4, 40)
    forms = [str(rng.randint(0, 3)), f"{k} - n % {k}", f"-n % {k}", f"min(max({t} - n, 0), 5)"]
    forms += [f"math.ceil(n / {k}) * {k} - n", f"(1 if {_condition(rng)} else {k})", "w"]
    return rng.choice(forms)


def _step(rng):
    mode = rng.choice(["'constant', 0.5", "'constant'", "'replicate'", "'reflect'", "'circular'"])
    return rng.choice(
        [
            f"x = F.pad(x, ({_width(rng)}, {_width(rng)}), {mode})",
            f"x = F.pad(x, (0, {_width(rng)}), {mode})",
            f"x = torch.cat([x.new_full((1, 2, {_width(rng)}), 7.0), x], -1)",
            f"x = F.pad(x, (5, 0))[..., {_width(rng)} :]",
            f"x = x[..., : {rng.randint(6, 30)}]",
            f"w = {_width(rng)}",
        ]
    )


def random_module(seed, folder):
    rng = random.Random(seed)
    lines = ["import math, torch, torch.nn.functional as F", "def forward(x):", "    w = 0"]
    for _ in range(rng.randint(1, 2)):
        lines += ["    n = x.shape[-1]", f"    if {_condition(rng)}:", f"        {_step(rng)}"]
        if rng.random() < 0.5:
            lines += [f"    elif {_condition(rng)}:", f"        {_step(rng)}"]
        if rng.random() < 0.5:
            lines += ["    else:", f"        {_step(rng)}"]
        lines += ["    x = x.flip(-1) + 1"]
    path = folder / f"branchy_{seed}.py"
    path.write_text("\n".join([*lines, "    return F.pad(x, (w, 0))\n"]))
    return runpy.run_path(str(path))["forward"]
