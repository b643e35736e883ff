"""Times `run_many` on a reranker's texts of natural lengths, beside loops and a padded batch."""

import argparse
from pathlib import Path

import numpy as np
from common.engines import Engine, onnx_runtime, relative_error
from common.timing import median_milliseconds
from run import CACHE, TOLERANCE_BESIDE_PEER
from sizes import exported

import insitu


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--texts", type=int, default=32)
    parser.add_argument("--median-tokens", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--zoo", type=Path, default=CACHE / "zoo" / "sized")
    options = parser.parse_args()

    path = exported(options.zoo, "reranker") / "model.onnx"
    random = np.random.default_rng(0)
    drawn = random.lognormal(np.log(options.median_tokens), 0.6, options.texts)
    lengths = np.clip(drawn.round().astype(int), 3, 512)
    mask = (np.arange(lengths.max()) < lengths[:, None]).astype(np.int64)
    padded = {"input_ids": random.integers(1000, 20000, mask.shape) * mask, "attention_mask": mask}
    calls = [{name: x[i : i + 1, :n] for name, x in padded.items()} for i, n in enumerate(lengths)]

    model = insitu.compile(path, threads=options.threads, ragged=True)
    peer = onnx_runtime(path, options.threads)
    scores = model.output_names[0]
    engines: dict[str, Engine] = {
        "run_many": lambda _: [np.concatenate([each[scores] for each in model.run_many(calls)])],
        "a loop of run": lambda _: [np.concatenate([model.run(call)[scores] for call in calls])],
        "ONNX Runtime, a loop": lambda _: [np.concatenate([peer(call)[0] for call in calls])],
        "ONNX Runtime, padded": peer,
    }
    rounds = np.array(
        [
            [median_milliseconds(engine, padded, 0.3) for engine in engines.values()]
            for _ in range(options.rounds)
        ]
    )
    print(
        f"{options.texts} texts of {lengths.sum()} tokens, from {min(lengths)} to {max(lengths)}\n"
    )
    print("| | ms | times as long as run_many |\n| --- | --- | --- |")
    for name, times in zip(engines, rounds.T, strict=True):
        print(f"| {name} | {np.median(times):.0f} | {np.median(times / rounds[:, 0]):.2f} |")
    error = relative_error(engines["run_many"](padded), peer(padded))
    return int(not error <= TOLERANCE_BESIDE_PEER)


if __name__ == "__main__":
    raise SystemExit(main())
