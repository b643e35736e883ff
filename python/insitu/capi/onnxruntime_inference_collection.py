"""Where ONNX Runtime defines its session, which libraries import for their annotations."""

from insitu._ort import *  # noqa: F403
from insitu._ort.devices import OrtDevice, require_cpu
from insitu._ort.session import InferenceSession

Session = InferenceSession


def get_ort_device_type(device_type: str) -> int:
    require_cpu(device_type)
    return OrtDevice.cpu()
