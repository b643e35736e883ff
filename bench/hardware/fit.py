"""Finds this CPU's costs, and prints them for its row in src/target/cpus.cpp.

Ports, latencies and the limits of bandwidth are measured, by machine.cpp. Each other cost is then
tried lower and higher on layers of seeded, random sizes, which come from no model. A value is taken
if the layers whose plans it changes become faster, in interleaved rounds.

Compiles and timings are kept in a folder, so a run that was stopped goes on where it was.
"""

import argparse
import hashlib
import json
import math
import os
import random
import re
import statistics
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import numpy.typing as npt
import onnx

import insitu

ROOT = Path(__file__).parents[2]
COMMAND = ROOT / "build" / "bin" / "insitu"
# The factor by which each fitted cost is tried lower and higher.
STEPS = {
    "cycles_beside_load": 3, "cycles_beside_load_in_pairs": 2, "private_cache_bandwidth": 2,
    "shared_cache_bandwidth": 2, "first_fetch_bandwidth": 2, "hidden_fetch_share": 2,
    "usable_cache_share": 1.5, "tile_cycles": 3, "wake_cycles": 3, "launch_cycles": 3,
    "trailing_share": 2, "keys_in_chunk": 2, "transform_cost": 1.5, "weight_fetch_cost": 1.5,
    "weight_transform_cost": 2, "transformed_product_factor": 1.25,
    "direct_product_factor": 1.25,
}  # fmt: skip
# A value must gain this much on the layers that it changes, and change this many. Less is noise.
LEAST_GAIN = 0.025
FEWEST_CHANGED = 3

Costs = dict[str, float]
Layer = tuple[str, dict[str, tuple[int, ...]]]


def channels(pick: random.Random, least: int, most: int) -> int:
    return 16 * round(math.exp(pick.uniform(math.log(least), math.log(most))) / 16)


def image(pick: random.Random, work_of_pixel: int) -> tuple[int, int]:
    """A height and a width at which a layer takes a few milliseconds."""
    side = min(math.sqrt(pick.uniform(5e7, 3e8) / work_of_pixel), 120)
    return max(round(side * pick.uniform(0.7, 1.3)), 4), max(round(side), 4)


def perceptron(pick: random.Random) -> Layer:
    width = channels(pick, 96, 1024)
    rows = math.prod(image(pick, 8 * width * width))
    text = """n = LayerNormalization(x, g)  h = MatMul(n, u)  a = Gelu(h)  o = MatMul(a, d)
              y = Add(o, x)"""
    return text, {
        "x": (rows, width),
        "g": (width,),
        "u": (width, 4 * width),
        "d": (4 * width, width),
    }


def attention(pick: random.Random) -> Layer:
    length, depth = pick.randrange(100, 1200), pick.choice([32, 64, 128])
    heads = max(round(2e8 / (2 * length * length * depth)), 2)
    text = """q = Relu(x)  k = Transpose<perm = [0, 2, 1]>(x)  s = MatMul(q, k)  p = Softmax(s)
              y = MatMul(p, x)"""
    return text, {"x": (heads, length, depth)}


def bottleneck(pick: random.Random, is_inverted: bool = False) -> Layer:
    outer = channels(pick, 16, 160) if is_inverted else channels(pick, 64, 1024)
    inner = outer * pick.choice([4, 6]) if is_inverted else outer // pick.choice([1, 2, 4])
    groups = inner if is_inverted else 1
    # The thin convolutions at both ends give the others the layout that they have in a network.
    text = f"""e = Conv(x, i)  a = Conv(e, u)  b = Relu(a)
               c = Conv<pads = [1, 1, 1, 1], group = {groups}>(b, m)  f = Relu(c)  h = Conv(f, d)
               r = Add(h, e)  y = Conv(r, o)"""
    return text, {
        "x": (1, 4, *image(pick, inner * (2 * outer + 9 * inner // groups))),
        "i": (outer, 4, 1, 1), "u": (inner, outer, 1, 1), "m": (inner, inner // groups, 3, 3),
        "d": (outer, inner, 1, 1), "o": (4, outer, 1, 1),
    }  # fmt: skip


def byte_convolution(pick: random.Random) -> Layer:
    width = channels(pick, 32, 384)
    text = """q, s, z = DynamicQuantizeLinear(x)  y = ConvInteger<pads = [1, 1, 1, 1]>(q, bytes)"""
    return text, {"x": (1, width, *image(pick, 9 * width * width)), "bytes": (width, width, 3, 3)}


KINDS: list[Callable[[random.Random], Layer]] = [
    perceptron, attention, bottleneck, lambda pick: bottleneck(pick, True), byte_convolution,
]  # fmt: skip


class Bench:
    """The layers, and their builds and timings under any costs."""

    def __init__(self, folder: Path, count: int, threads: int) -> None:
        self.folder, self.threads = folder, threads
        self.inputs: list[dict[str, npt.NDArray[np.float32]]] = []
        notes = folder / "notes.json"
        self.notes: dict[str, str] = json.loads(notes.read_text()) if notes.exists() else {}
        for number in range(count):
            text, shapes = KINDS[number % len(KINDS)](random.Random(number))
            noise = np.random.default_rng(number)
            arrays = {
                name: noise.standard_normal(shape, np.float32) for name, shape in shapes.items()
            }
            self.inputs.append({"x": arrays.pop("x")})
            signature = f"layer (float{list(shapes['x'])} x) => (y)"
            model = onnx.parser.parse_model(
                f'<ir_version: 10, opset_import: ["": 21]> {signature} {{ {text} }}'
            )
            for name, x in arrays.items():
                weights = (30 * x).astype(np.int8) if name == "bytes" else x / 16
                model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
            onnx.save(model, folder / f"{number}.onnx")

    def remembered(self, key: str, find: Callable[[], str]) -> str:
        if key not in self.notes:
            self.notes[key] = find()
            (self.folder / "notes.part").write_text(json.dumps(self.notes))
            (self.folder / "notes.part").replace(self.folder / "notes.json")
        return self.notes[key]

    def build(self, number: int, costs: Costs) -> str:
        """The name of an artifact, which is the same for costs that give the same tiles."""

        def command(verb: str, *flags: str | Path) -> bytes:
            words = [
                COMMAND,
                verb,
                self.folder / f"{number}.onnx",
                f"--threads={self.threads}",
                *flags,
            ]
            return subprocess.check_output(words, env=os.environ | {"INSITU_COSTS": spelt(costs)})

        def compile_once() -> str:
            name = (
                f"{number}-{hashlib.sha256(command('opt', '--emit=tiles')).hexdigest()[:12]}.insitu"
            )
            if not (self.folder / name).exists():
                command("compile", "-o", self.folder / name)
            return name

        return self.remembered(f"{number} {spelt(costs)}", compile_once)

    def race(self, number: int, old: str, new: str) -> str:
        """How many times as fast the new artifact is."""
        ratios = []
        # Each goes first in turn, in loading and in running, since the second tends to gain.
        for names in [(old, new), (new, old)] * 2:
            models = {name: insitu.load(self.folder / name, threads=self.threads) for name in names}
            for _ in range(3):
                seconds = {}
                for name, model in models.items():
                    model.run(self.inputs[number])
                    start = time.perf_counter()
                    model.run(self.inputs[number])
                    seconds[name] = time.perf_counter() - start
                ratios.append(seconds[old] / seconds[new])
        return f"{statistics.median(ratios):.4f}"

    def speed_ups(self, old: Costs, new: Costs) -> list[float]:
        """Of each layer whose plan changes."""
        found = []
        for number in range(len(self.inputs)):
            before, after = self.build(number, old), self.build(number, new)
            if before != after:
                race = partial(self.race, number, before, after)
                found.append(float(self.remembered(f"{before} {after}", race)))
        return found


def spelt(costs: Costs) -> str:
    return ",".join(f"{name}={value:.3g}" for name, value in costs.items())


def default_costs() -> Costs:
    header = (ROOT / "src" / "target" / "costs.h").read_text()
    return {name: float(value) for name, value in re.findall(r"double (\w+) = ([\d.]+);", header)}


def measure(folder: Path) -> str:
    flags = ["-std=c++20", "-O2", "-march=native", "-ffp-contract=fast"]
    source = Path(__file__).with_name("machine.cpp")
    subprocess.run(["c++", *flags, source, "-o", folder / "machine"], check=True)
    return subprocess.check_output([folder / "machine"], text=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the layers, their builds and their timings")
    parser.add_argument("names", nargs="*", metavar="COST", default=[*STEPS], help="those to fit")
    parser.add_argument("--layers", type=int, default=40)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--build-only", action="store_true", help="leave the timings for later")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    bench = Bench(options.folder, options.layers, options.threads)

    defaults = default_costs()
    measured = json.loads(bench.remembered("measured", lambda: measure(options.folder)))
    start = defaults | measured
    trials = [
        {name: start[name] * STEPS[name] ** power} for name in options.names for power in (-1, 1)
    ]
    for trial in [{}, *trials]:
        for number in range(options.layers):
            bench.build(number, start | trial)
    if options.build_only:
        return

    gains = []
    for trial in trials:
        ratios = bench.speed_ups(start, start | trial)
        gain = statistics.geometric_mean(ratios or [1]) - 1
        print(f"{spelt(trial):40} changes {len(ratios):2} layers, by {gain:+.1%}", flush=True)
        if gain >= LEAST_GAIN and len(ratios) >= FEWEST_CHANGED:
            gains.append((gain * len(ratios), trial))
    # Costs stand in for each other, so each gain must hold beside those that were taken before it.
    best = start
    for _, trial in sorted(gains, key=lambda each: -each[0]):
        if statistics.geometric_mean(bench.speed_ups(best, best | trial) or [1]) >= 1 + LEAST_GAIN:
            best = best | trial
    print(f'\n"{spelt({name: x for name, x in best.items() if x != defaults[name]})}"')


if __name__ == "__main__":
    main()
