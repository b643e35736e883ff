"""Calls through the C interface, with every tensor and the workspace beside a forbidden page."""

import ctypes
import mmap
from ctypes import byref, c_char_p, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_void_p

import numpy as np

DLPACK_CODES = {"i": 0, "u": 1, "f": 2, "b": 6}
DLPACK_CPU = 1


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p), ("device", c_int32 * 2), ("ndim", c_int32),
        ("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16),
        ("shape", ctypes.POINTER(c_int64)), ("strides", c_void_p), ("byte_offset", c_int64),
    )  # fmt: skip


class Size(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("value", c_int64))


def guarded(shape, dtype, at_end):
    """An array of poison, whose first or last byte is beside a page that cannot be touched."""
    page, count = mmap.PAGESIZE, int(np.prod(shape))
    size = count * np.dtype(dtype).itemsize
    inner = -(-size // page) * page
    memory = mmap.mmap(-1, inner + 2 * page)
    memory.write(b"\xff" * len(memory))
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for guard in (start, start + page + inner):
        assert ctypes.CDLL(None).mprotect(c_void_p(guard), page, 0) == 0
    return np.ndarray(shape, dtype, memory, page + (inner - size if at_end else 0))


def as_tensors(arrays):
    def describe(x):
        kind = (DLPACK_CODES[x.dtype.kind], 8 * x.itemsize, 1)
        return Tensor(x.ctypes.data, (DLPACK_CPU, 0), x.ndim, *kind, (c_int64 * x.ndim)(*x.shape))

    return (Tensor * len(arrays))(*map(describe, arrays))


class GuardedModel:
    def __init__(self, model, build_folder, folder):
        self.model, self.handle = model, c_void_p()
        self.library = ctypes.CDLL(build_folder / "lib/libinsitu_runtime.so")
        self.library.insitu_last_error.restype = c_char_p
        model.save(folder / "guarded.insitu")
        self.call("load", bytes(folder / "guarded.insitu"), 0, byref(self.handle))

    def __del__(self):
        self.library.insitu_model_free(self.handle)

    def call(self, name, *arguments):
        status = self.library[f"insitu_model_{name}"](*arguments)
        assert status == 0, self.library.insitu_last_error()

    def run(self, inputs, at_end):
        given, named = [], {}
        for port in self.model.inputs:
            array = inputs[port.name]
            given.append(guarded(array.shape, array.dtype, at_end))
            given[-1][...] = array
            named |= dict(zip(port.shape, array.shape, strict=True))
        sizes = [Size(name.encode(), n) for name, n in named.items() if isinstance(name, str)]
        at = (self.handle, (Size * len(sizes))(*sizes), c_size_t(len(sizes)))

        outputs = {}
        for index, port in enumerate(self.model.outputs):
            shape = (c_int64 * len(port.shape))()
            self.call("output_shape", *at, c_size_t(index), shape)
            outputs[port.name] = guarded(tuple(shape), port.dtype, at_end)
        size = c_size_t()
        self.call("workspace_size", *at, byref(size))
        workspace = guarded(size.value, np.uint8, at_end)
        tensors = as_tensors(given), as_tensors(outputs.values())
        self.call("run", self.handle, *tensors, c_void_p(workspace.ctypes.data), size, None)
        return outputs
