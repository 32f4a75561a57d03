import os
import sys
from pathlib import Path

from hypothesis import HealthCheck, settings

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
