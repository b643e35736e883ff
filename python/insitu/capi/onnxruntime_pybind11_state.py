"""In ONNX Runtime this is the native library, and the home of its exception types."""

from insitu._ort import *  # noqa: F403
from insitu._ort.errors import *  # noqa: F403
