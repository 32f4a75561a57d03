"""Install the oldest releases that pyproject.toml allows, and run the tests that use them."""

import os
import subprocess
import venv
from pathlib import Path

from anypad.core.peers import lower_bounds

ROOT = Path(__file__).parent.parent
CORE = ["numpy==2.0.*", "typer==0.16.*", "rich==13.0.*", "pytest", "hypothesis"]
# Each group has its extras, what only its tests import, and those tests.
# Capture, TVM, Core ML, ExecuTorch and ncnn allow only the releases that `make test` runs.
GROUPS = {
    "arrays": (
        "torch,jax,dask",
        ["distributed", "onnxruntime", "onnxscript"],
        [
            "test_kernel",
            "test_arrays/test_tensors/test_torch.py",
            *(f"test_arrays/test_{name}.py" for name in ("jax", "dask")),
            "test_torch/test_conv.py",
            "-k=not (captured_at_one_size and convert)",
        ],
    ),
    # The QNN provider needs a later ONNX Runtime.
    "onnx": (
        "onnx,openvino",
        [],
        ["test_onnx_graph/test_files.py", "test_onnx_graph/test_soundness.py", "-k=not qnn"],
    ),
}


def main() -> None:
    for name, (extras, helpers, tests) in GROUPS.items():
        folder = ROOT / "build" / f"oldest-{name}"
        venv.create(folder, with_pip=True)
        python = [folder / ("Scripts" if os.name == "nt" else "bin") / "python", "-m"]
        pins = [f"{package}=={oldest}.*" for package, oldest, _ in lower_bounds(extras)]
        subprocess.run(
            [*python, "pip", "install", "-q", *CORE, *pins, *helpers, f"{ROOT}[{extras}]"],
            check=True,
        )
        subprocess.run([*python, "pytest", "-q", *tests], cwd=ROOT / "tests", check=True)


if __name__ == "__main__":
    main()
