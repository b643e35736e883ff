"""In ONNX Runtime this is the native library, and the home of its exception types."""

from insitu._model import set_seed  # noqa: F401
from insitu._ort import *  # noqa: F403
from insitu._ort.devices import ArenaExtendStrategy, get_hardware_devices  # noqa: F401
from insitu._ort.errors import *  # noqa: F403
from insitu._ort.options import SessionOptions
from insitu._ort.quantizers import *  # noqa: F403
from insitu._ort.value import OrtValueVector  # noqa: F401

kNextPowerOfTwo, kSameAsRequested = ArenaExtendStrategy
get_default_session_options = SessionOptions
