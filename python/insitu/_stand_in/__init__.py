"""Puts insitu in the place of ONNX Runtime.

`site` holds a package named onnxruntime and its metadata, as if pip had installed them there. So
whatever asks Python for that package finds it, once the folder is first on the path. The metadata
is an `.egg-info` file, because a wheel cannot carry a second `.dist-info` folder.
"""

import importlib
import os
import sys

from insitu._errors import Error

SITE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "site")


def install_as_onnxruntime() -> None:
    """From here on, `import onnxruntime` gives insitu, here and in children of multiprocessing."""
    loaded = sys.modules.get("onnxruntime")
    if loaded is not None and "__insitu_version__" not in vars(loaded):
        raise Error(
            "install_as_onnxruntime() was called too late: onnxruntime is already imported, and "
            "its users would keep it. Call it before importing them, or start the program with "
            "`python -m insitu SCRIPT.py`"
        )
    if loaded is None:
        sys.modules.pop("onnxruntime", None)  # None there blocks the import.
        sys.path.insert(0, SITE)
        importlib.import_module("onnxruntime")
