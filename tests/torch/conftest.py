"""These tests need PyTorch, so `make test-torch` runs them, and `make test` does not."""

import os
import subprocess

import pytest
import torch

os.environ["INSITU_CACHE"] = "off"
os.environ["INSITU_VERIFY_PASSES"] = "1"


@pytest.fixture(autouse=True)
def inference():
    torch._dynamo.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def compiles(monkeypatch):
    """A list that gets the options of each call of `insitu.compile`."""
    import insitu

    calls = []
    real = insitu.compile

    def counted(source, **options):
        calls.append(options)
        return real(source, **options)

    counted.__wrapped__ = real
    monkeypatch.setattr(insitu, "compile", counted)
    return calls


@pytest.fixture
def disk_path(tmp_path):
    if b"tmpfs" in subprocess.check_output(["stat", "-fc", "%T", tmp_path]):
        pytest.skip("a file in memory cannot be watched")
    return tmp_path
