"""Times one compile of a model at sizes from tiny to large, beside ONNX Runtime and OpenVINO.

No option tells insitu the sizes. Each row also sets its arena beside that of a build which was told
them, through `typical_dims`. Models that are missing are exported first, which needs PyTorch.
"""

import argparse
import statistics
import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from common.engines import FLOAT32_PEERS, PEERS, Engine, load_peers, relative_error
from common.timing import race, speed_up, time_cells
from run import CACHE, HERE, TOLERANCE_BESIDE_PEER, symbolic_sizes

import insitu

MODELS = ["reranker", "wav2vec2", "dinov2", "segformer"]


def exported(zoo: Path, name: str) -> Path:
    if not (zoo / name / "inputs-0.npz").exists():
        models = HERE / "models"
        subprocess.run(
            [models / "exporter_python.sh", "genai", models / "sized.py", zoo, name], check=True
        )
    return zoo / name


def measure(name: str, options: argparse.Namespace) -> Iterator[tuple[float, float]]:
    """Prints a row for each size, and yields its speed-up and its error."""
    folder = exported(options.zoo, name)
    path = folder / "model.onnx"
    calls = [dict(np.load(file)) for file in sorted(folder.glob("inputs-*.npz"))]
    model = insitu.compile(path, threads=options.threads)
    engines: dict[str, Engine] = {"insitu": lambda inputs: list(model.run(inputs).values())}
    engines |= load_peers(options.peers, path, options.threads, calls[0])
    for inputs in calls:
        error = relative_error(engines["insitu"](inputs), engines[options.peers[0]](inputs))
        times = race(engines, inputs, options.rounds, options.seconds)
        sizes = symbolic_sizes(model, inputs)
        told = insitu.explain(path, sizes, typical_dims=sizes, threads=options.threads)
        arenas = (f"{plan.arena_bytes / 2**20:.2f}" for plan in (model.explain(sizes), told))
        title = f"{name} {'x'.join(map(str, sizes.values()))}"
        cells = [title, *time_cells(times, options.peers), " / ".join(arenas), f"{error:.0e}"]
        print(f"| {' | '.join(cells)} |", flush=True)
        yield speed_up(times), error


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", default=MODELS)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.3, help="for each engine in each round")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=FLOAT32_PEERS)
    parser.add_argument("--zoo", type=Path, default=CACHE / "zoo" / "sized")
    options = parser.parse_args()

    titles = ["model", *(f"{name}, ms" for name in ["insitu", *options.peers]), "speed-up"]
    titles += ["arena / if told the sizes, MiB", "error"]
    print(f"| {' | '.join(titles)} |\n|{' --- |' * len(titles)}")
    rows = [row for name in options.names for row in measure(name, options)]
    ratios, errors = zip(*rows, strict=True)
    mean = statistics.geometric_mean(ratios)
    print(f"\ngeometric mean over {len(ratios)} calls: {mean:.2f}; least: {min(ratios):.2f}")
    return int(not all(error <= TOLERANCE_BESIDE_PEER for error in errors))


if __name__ == "__main__":
    raise SystemExit(main())
