import os
import sys
from pathlib import Path

from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

# ONNX Runtime and OpenVINO send telemetry unless told not to before they are imported.
os.environ.update(ORT_DISABLE_TELEMETRY="1", CI="true")
# Here and in each child process. The file in that folder says why.
HIDDEN = str(Path(__file__).parent / "support" / "hidden")
sys.path.insert(0, HIDDEN)
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [HIDDEN, os.getenv("PYTHONPATH")]))

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# It would also draw the constants of each imported module, so that a test's examples depended on
# which tests ran before it.
providers._get_local_constants = lambda: providers._local_constants
