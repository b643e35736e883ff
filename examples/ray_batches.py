"""Scales batch inference out on Ray: the model is compiled once, and pickled to each worker."""

from pathlib import Path

import numpy as np
import numpy.typing as npt
import ray

import insitu

Matrix = npt.NDArray[np.float32]


def classify(model: insitu.Model, weights: dict[str, Matrix], x: Matrix) -> Matrix:
    return model.run({"x": x, **weights})["output0"]


def main() -> None:
    # Ray gives each task one core. On a cluster of mixed machines, also name the oldest `cpu`.
    model = insitu.compile(Path(__file__).with_name("classifier.relax"), threads=1)
    generator = np.random.default_rng(0)
    weights = {
        "hidden": generator.standard_normal((16, 32), np.float32),
        "last": generator.standard_normal((32, 4), np.float32),
    }
    rows = generator.standard_normal((10_000, 16), np.float32)

    shared = ray.put(model), ray.put(weights)
    task = ray.remote(classify)
    chances = np.concatenate(ray.get([task.remote(*shared, x) for x in np.array_split(rows, 7)]))

    agree = np.allclose(chances, classify(model, weights, rows), atol=1e-6)
    print(f"{len(chances)} rows classified; the same as in one process: {agree}")


if __name__ == "__main__":
    main()
