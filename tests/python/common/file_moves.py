"""Random moves on a model's files and on the cache, while other processes load and call it.

The model comes in two versions with different weights. Whatever a process has loaded must be one of
them, and stay that one in every variant. As a program, this file is one such process.
"""

import collections
import contextlib
import json
import os
import random
import select
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
from small_models import biased_product

import insitu

WIDTH = 288  # The weights are then too large to be held in memory.
WEIGHTS = [
    np.random.default_rng(seed).integers(-3, 4, (WIDTH, WIDTH)).astype("f") for seed in (0, 1)
]
MODELS = ("inline.onnx", "outside.onnx", "model.insitu")
FILES = (*MODELS, "weights")
MOVES = ("replace", "rewrite in place", "cut short", "delete", "copy back")
LOAD_FAULTS = {"no_such_file", "invalid_file", "file_access", "source_gone", "failed"}


def version_of(model, n, m):
    """Which weights a call of these sizes shows, or None if its result is neither's."""
    x, bias = np.arange(n * WIDTH, dtype="f").reshape(n, WIDTH) % 5, np.ones((m, WIDTH), "f")
    y = model.run({"x": x, "bias": bias})["y"]
    return next((k for k, w in enumerate(WEIGHTS) if np.array_equal(y, x @ w + bias)), None)


def use_models(root, seed):
    """Until its input ends. It writes a dot after each step, and then what it has counted."""
    rng, kept, counts = random.Random(seed), collections.deque(maxlen=4), collections.Counter()
    while not select.select([sys.stdin], [], [], 0)[0]:
        name, version = rng.choice(MODELS), rng.choice([None, None, None, 0, 1])
        is_load = not kept or rng.random() < 0.5
        try:
            if is_load:
                path = root / ("live" if version is None else f"version{version}") / name
                model = insitu.compile(path, cache=root / "cache", threads=rng.choice([1, 2]))
                found = version_of(model, 2, 2)
                assert found is not None and version in (None, found), path
                kept.append((model, found, version is not None))
                counts["loads"] += 1
            else:
                model, found, is_untouched = rng.choice(kept)
                assert version_of(model, *rng.choice([(1, 3), (3, 1), (2, 2)])) == found
                counts["calls"] += 1
        except insitu.Error as error:
            if is_load:
                assert version is None and error.code in LOAD_FAULTS, error
            else:
                assert not is_untouched and error.code == "source_gone", error
            counts[error.code] += 1
        os.write(1, b".")
    print(json.dumps(counts))


def move(rng, path, contents, how):
    """`contents` are what it puts there: other bytes, or for "copy back" the first ones."""
    if how == "delete":
        path.unlink()
    elif how == "cut short":
        os.truncate(path, rng.randrange(path.stat().st_size + 1))
    elif how == "replace" or (how == "copy back" and rng.random() < 0.5):
        path.with_name("draft").write_bytes(contents)
        path.with_name("draft").replace(path)
    else:
        # Only a checksum could tell a mixture of two models from a model, and ONNX has none.
        keeps_old_bytes = path.suffix == ".insitu" and path.exists() and rng.random() < 0.5
        with open(path, "r+b" if keeps_old_bytes else "wb", buffering=0) as file:
            half = rng.randrange(len(contents) + 1)
            file.write(contents[:half])
            time.sleep(rng.random() / 500)
            file.write(contents[half:])


def make_moves(root, seed, count, processes=3):
    """Gives the sum of what the processes have counted. Each must end well."""
    for version, weight in enumerate(WEIGHTS):
        folder = root / f"version{version}"
        folder.mkdir()
        onnx.save(biased_product(weight), folder / "inline.onnx")
        onnx.save(
            biased_product(weight),
            folder / "outside.onnx",
            save_as_external_data=True,
            location="weights",
        )
        insitu.compile(folder / "inline.onnx", cache=root / "cache").save(folder / "model.insitu")
    (root / "live").mkdir()
    for name in FILES:
        (root / "live" / name).write_bytes((root / "version0" / name).read_bytes())

    rng, entries = random.Random(seed), {}
    with contextlib.ExitStack() as stack:
        users = [
            stack.enter_context(
                subprocess.Popen(
                    [sys.executable, __file__, root, f"{seed}.{k}"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    bufsize=0,
                )
            )
            for k in range(processes)
        ]
        made = 0
        while made < count:
            # The moves keep pace with the processes, however slow the machine is.
            ready = select.select([user.stdout for user in users], [], [])[0]
            assert ready[0].read(1) == b".", "a process has ended"
            time.sleep(rng.random() / 200)
            how = rng.choice(MOVES)
            with contextlib.suppress(FileNotFoundError):
                if rng.random() < 0.5:
                    for path in (root / "cache").glob("*.insitu"):
                        entries[path] = entries.get(path) or path.read_bytes()
                    path = rng.choice(sorted(entries))
                    contents = entries[path if how == "copy back" else rng.choice(sorted(entries))]
                else:
                    path = root / "live" / rng.choice(FILES)
                    version = 0 if how == "copy back" else rng.randrange(2)
                    contents = (root / f"version{version}" / path.name).read_bytes()
                move(rng, path, contents, how)
                made += 1
        said = [user.communicate()[0] for user in users]
    assert [user.returncode for user in users] == [0] * processes
    return sum(
        (collections.Counter(json.loads(text.lstrip(b"."))) for text in said), collections.Counter()
    )


if __name__ == "__main__":
    use_models(Path(sys.argv[1]), sys.argv[2])
