import os
import subprocess
import sys
from pathlib import Path

import pytest

BUILD = Path(os.environ.get("INSITU_BUILD", Path(__file__).resolve().parents[2] / "build"))
# The package under test, and the models and oracles that the tests share.
IMPORTED = [str(BUILD / "python"), str(Path(__file__).parent / "common")]
sys.path[:0] = IMPORTED

# No test may depend on, or add to, the user's cache of compiled models.
os.environ["INSITU_CACHE"] = "off"
# Every compile verifies its graph after each pass.
os.environ["INSITU_VERIFY_PASSES"] = "1"
# ONNX Runtime sends telemetry unless this is set before it loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Tests that start another Python find the same modules.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*IMPORTED, os.environ.get("PYTHONPATH")]))


@pytest.fixture(scope="session")
def build_folder():
    return BUILD


@pytest.fixture(scope="session")
def command():
    """Runs `insitu` with these arguments, and asserts its exit status."""

    def run(*arguments, status=0, **options):
        words = [str(BUILD / "bin" / "insitu"), *map(str, arguments)]
        done = subprocess.run(words, capture_output=True, text=True, timeout=120, **options)
        assert done.returncode == status, done.stderr
        return done

    return run
