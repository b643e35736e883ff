"""The Python examples, as a user runs them. One fetches a model, and skips if it cannot."""

import os
import re
import runpy
import subprocess
import sys
import tempfile
import wave

import huggingface_hub
import numpy as np
import pytest
from small_models import EXAMPLES


def run_python(*arguments, **environment):
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=EXAMPLES,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def fetch_or_skip(repository, file):
    try:
        huggingface_hub.hf_hub_download(repository, file)
    except OSError:
        pytest.skip(f"{repository} cannot be fetched")


def test_sentence_embeddings():
    fetch_or_skip("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    rows = run_python("sentence_embeddings.py").splitlines()[1:5]
    likeness = np.float32([row.split()[:4] for row in rows]) - np.eye(4)
    assert likeness.argmax(axis=1).tolist() == [1, 0, 3, 2]


def test_sentence_embeddings_say_that_they_skip_when_offline(tmp_path):
    empty_cache = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    assert run_python("sentence_embeddings.py", **empty_cache).startswith("Skipping")


def test_a_tone_in_a_sound_file_lands_in_its_mel_band(tmp_path):
    example = runpy.run_path(str(EXAMPLES / "transcribe.py"))
    tone = np.sin(2 * np.pi * 1000 * np.arange(44_100) / 44_100)
    with wave.open(str(tmp_path / "tone.wav"), "wb") as file:
        file.setparams((2, 2, 44_100, 0, "NONE", ""))
        file.writeframes(np.int16(tone * 10_000).repeat(2).tobytes())
    features = example["log_mel"](example["read_sound"](str(tmp_path / "tone.wav")), 80)
    # 1 kHz is 15 of the 45.2 mels that 81 steps divide, and a second is 100 frames.
    assert features.shape == (80, 3000) and features[:, 50].argmax() == 26
    assert features[:, 105:].max() == features.min()


# Ray's API server asks cloud metadata addresses where it runs, even with the dashboard and the
# usage statistics off. Tasks don't need that server, so it is never started.
ON_LOCAL_RAY = """
import runpy, sys, ray, ray._private.node
assert hasattr(ray._private.node.Node, "start_api_server")
ray._private.node.Node.start_api_server = lambda *arguments, **options: None
ray.init(address="local", num_cpus=2, num_gpus=0, resources={"TPU": 0}, include_dashboard=False,
         object_store_memory=100 << 20, _node_ip_address="127.0.0.1", _temp_dir=sys.argv[1])
try:
    runpy.run_path("ray_batches.py", run_name="__main__")
finally:
    ray.shutdown()
"""


@pytest.mark.uninstrumented
def test_batches_on_a_local_ray():
    loopback_only = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    # The path of a socket must be short.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        printed = run_python("-c", ON_LOCAL_RAY, folder, **loopback_only)
    assert "10000 rows classified; the same as in one process: True" in printed


def test_the_readme_shows_what_check_says(command):
    readme = (EXAMPLES.parent / "README.md").read_text()
    line, said = re.search(r"\$ insitu (check .*?)\n(.*?)```", readme, re.DOTALL).groups()
    assert command(*line.split(), status=3, cwd=EXAMPLES.parent).stderr == said
