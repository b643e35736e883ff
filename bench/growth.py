"""How a compile's time and memory grow at ten times the nodes, and at ten times the weights.

The usual model is a transformer encoder of MiniLM's sizes. Exits with 1 past twelvefold.
"""

import argparse
import multiprocessing
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx

COMMAND = Path(__file__).parents[1] / "build" / "bin" / "insitu"
MOST_GROWTH = 12
HEAD = 32
LAYER = """
  q# = MatMul(x#, wq#)  qs# = Reshape(q#, split)  qt# = Transpose<perm = [0, 2, 1, 3]>(qs#)
  k# = MatMul(x#, wk#)  ks# = Reshape(k#, split)  kt# = Transpose<perm = [0, 2, 3, 1]>(ks#)
  v# = MatMul(x#, wv#)  vs# = Reshape(v#, split)  vt# = Transpose<perm = [0, 2, 1, 3]>(vs#)
  s# = MatMul(qt#, kt#)  p# = Softmax(s#)  a# = MatMul(p#, vt#)
  at# = Transpose<perm = [0, 2, 1, 3]>(a#)  aj# = Reshape(at#, join)  o# = MatMul(aj#, wo#)
  r# = Add(o#, x#)  n# = LayerNormalization(r#, gain#)
  u# = MatMul(n#, up#)  g# = Gelu(u#)  d# = MatMul(g#, down#)
  t# = Add(d#, n#)  x@ = LayerNormalization(t#, gain#)
"""
# Layers and width. Ten times the layers are ten times the weights too.
MODELS = {"usual": (6, 384), "10 times the nodes": (60, 384), "10 times the weights": (6, 1216)}


def write_encoder(path: Path, layers: int, width: int) -> None:
    nodes = "".join(LAYER.replace("#", str(i)).replace("@", str(i + 1)) for i in range(layers))
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21]>
        encoder (float[batch, sequence, {width}] x0) => (x{layers})
        <int64[4] split = {{0, 0, {width // HEAD}, {HEAD}}}, int64[3] join = {{0, 0, {width}}}>
        {{ {nodes} }}""")
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys(["wq", "wk", "wv", "wo"], (width, width))
    shapes |= {"up": (width, 4 * width), "down": (4 * width, width), "gain": (width,)}
    random = np.random.default_rng(0)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(random.random(shape, np.float32), f"{name}{layer}")
        for layer in range(layers)
        for name, shape in shapes.items()
    )
    onnx.save(model, path)


def compile_cost(path: Path) -> tuple[float, float]:
    """Seconds, and the peak of resident memory in MiB."""
    start = time.perf_counter()
    process = subprocess.Popen([COMMAND, "compile", path, "--no-cache", "-o", os.devnull])
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise RuntimeError(f"{path} did not compile")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{name}.onnx") for name in MODELS]
        # A child's peak starts at its parent's, so the models are made in another process.
        with multiprocessing.Pool(1) as pool:
            jobs = [(path, *sizes) for path, sizes in zip(paths, MODELS.values(), strict=True)]
            pool.starmap(write_encoder, jobs)
        costs = np.array([list(map(compile_cost, paths)) for _ in range(rounds)])
    growth = np.median(costs / costs[:, :1], axis=0)
    print("| model | seconds | peak, MiB | growth in time | in memory |\n|" + " --- |" * 5)
    for row, name in enumerate(MODELS):
        seconds, peak = map(statistics.median, costs[:, row].T)
        ratios = " | ".join(f"{ratio:.1f}" for ratio in growth[row])
        print(f"| {name} | {seconds:.2f} | {peak:.0f} | {ratios} |")
    return int(growth.max() > MOST_GROWTH)


if __name__ == "__main__":
    raise SystemExit(main())
