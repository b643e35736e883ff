"""insitu, in the place of ONNX Runtime. See `insitu.install_as_onnxruntime`."""

import pkgutil
import sys

import insitu
from insitu import capi, set_seed  # noqa: F401
from insitu._ort import *  # noqa: F403

__version__ = insitu.get_version_string()
__insitu_version__ = insitu.__version__

# If ONNX Runtime is installed, its tools in plain Python come from it, such as `quantization`.
# Its native library is in `capi`, which is never looked for there.
__path__ = [*pkgutil.extend_path(__path__, __name__)[1:], *__path__]  # noqa: F405
sys.modules[f"{__name__}.capi"] = capi
sys.modules.update({f"{__name__}.capi.{name}": getattr(capi, name) for name in capi.__all__})
