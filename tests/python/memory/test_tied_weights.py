"""An embedding table that is also the output layer is kept once."""

import numpy as np
import pytest
from onnx import numpy_helper
from onnx_models import normal, parse

import insitu

TABLE = normal(1001, 96)
CHANGED = TABLE.copy()
CHANGED[-1, -1] += 1


@pytest.mark.parametrize(
    ("product", "head", "copies"),
    [
        ("MatMul(e, head)", TABLE.T, 1),
        ("Gemm<transB = 1>(e, head)", TABLE, 1),
        ("MatMul(e, head)", CHANGED.T, 2),
    ],
)
def test_a_tied_table(product, head, copies):
    source = parse(f"g (int64[n] ids) => (y) {{ e = Gather(table, ids)  y = {product} }}")
    for name, array in {"table": TABLE, "head": head}.items():
        source.graph.initializer.append(numpy_helper.from_array(np.ascontiguousarray(array), name))
    model = insitu.compile(source)
    ids = np.array([0, 1000, -2, 17, 500])
    want = TABLE[ids] @ (head.T if "transB" in product else head)
    np.testing.assert_allclose(model.run({"ids": ids})["y"], want, atol=1e-4)
    assert model.explain().weight_bytes / TABLE.nbytes == pytest.approx(copies, abs=0.05)
