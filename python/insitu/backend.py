"""The `onnx.backend` interface, through which ONNX's own backend tests run.

tests = onnx.backend.test.BackendTest(insitu.backend, __name__)
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend import base

from insitu._arrays import listed
from insitu._compile import compile
from insitu._errors import Error
from insitu._model import Model

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]

# What ONNX's test runner passes to every backend, and which says nothing about compiling.
_RUNNER_OPTIONS = ("rtol", "atol")


def _by_name(inputs: Any, names: Sequence[str]) -> dict[str, Any]:
    if not isinstance(inputs, Mapping):
        values = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
        if len(values) != len(names):
            raise Error(f"the model takes {len(names)} inputs, not {len(values)}")
        inputs = dict(zip(names, values, strict=True))
    return {
        name: numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x
        for name, x in inputs.items()
    }


class BackendRep(base.BackendRep):
    """A compiled model, which is `model`."""

    def __init__(self, model: Model, output_names: Sequence[str]) -> None:
        self.model = model
        self._output_names = list(output_names)
        self._outputs = base.namedtupledict("Outputs", self._output_names)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes arrays in input order or by name, and gives a tuple that names can index too."""
        results = self.model.run(_by_name(inputs, self.model.input_names))
        return self._outputs(*listed(results, self._output_names))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Says only whether the device will do, so that `prepare` can name what else will not."""
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: Any, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Compiles a ModelProto, its bytes or a path, with the options of `insitu.compile`."""
        if not cls.supports_device(device):
            raise Error(f"the device {device!r} is not supported; insitu runs on the CPU")
        options = {name: value for name, value in kwargs.items() if name not in _RUNNER_OPTIONS}
        compiled = compile(model, **options)
        if isinstance(model, onnx.ModelProto):  # It may list one output twice.
            return BackendRep(compiled, [output.name for output in model.graph.output])
        return BackendRep(compiled, compiled.output_names)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node, in the newest opset unless `opset_version` names another."""
        version = kwargs.pop("opset_version", 1 if node.domain else onnx.defs.onnx_opset_version())
        given = _by_name(inputs, [name for name in node.input if name])
        arrays = {name: np.asarray(x) for name, x in given.items()}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        model = helper.make_model(
            helper.make_graph([node], node.op_type, declared, outputs),
            opset_imports=[helper.make_opsetid(node.domain, version)],
        )
        return cls.prepare(model, device, **kwargs).run(arrays)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
