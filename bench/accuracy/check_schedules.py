"""Checks that texts which overlap in time and share prefixes are what each is alone.

Each schedule starts, reads and drops streams in a random order, on two threads of one generator
that lives through all schedules. The log-probabilities must be equal too, so any other bit shows.
"""

import argparse
import itertools
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import insitu

NEW_TOKENS = 8
Request = tuple[list[int], dict[str, Any]]


def requests() -> list[Request]:
    """Prompts that part from each other within a chunk, at its end, and not at all."""
    chance = random.Random(0)
    stem = chance.choices(range(100, 30_000), k=20) * 14
    return [
        (stem[:shared] + chance.choices(stem, k=own), settings)
        for shared, own in [
            (0, 1),
            (0, 9),
            (20, 3),
            (45, 0),
            (128, 1),
            (128, 0),
            (135, 4),
            (260, 2),
        ]
        for settings in ({"temperature": 0}, {"temperature": 1, "seed": shared})
    ]


def run_schedule(lm: insitu.Generator, seed: int, texts: list[Request]) -> list[tuple[int, Any]]:
    """Gives the number of each text that it started, and what it read of that."""
    chance = random.Random(seed)
    numbers = chance.choices(range(len(texts)), k=2)
    streams = [lm.stream(texts[n][0], NEW_TOKENS, logprobs=1, **texts[n][1]) for n in numbers]
    tokens: list[list[int]] = [[] for _ in numbers]
    for i in chance.choices(range(len(numbers)), k=chance.randint(2, 5)):
        tokens[i] += itertools.islice(streams[i], chance.randint(1, 4))
    return [
        (number, list(zip(own, stream.logprobs, strict=True)))
        for number, own, stream in zip(numbers, tokens, streams, strict=True)
    ]


def count_changed(folder: Path, schedules: int, threads: int) -> int:
    texts, alone = requests(), []
    for prompt, settings in texts:
        new = insitu.Generator(folder, 512, threads=threads, speculate=False, stop=())
        stream = new.stream(prompt, NEW_TOKENS, logprobs=1, **settings)
        alone.append(list(zip(list(stream), stream.logprobs, strict=True)))
    lm = insitu.Generator(folder, 512, threads=threads, stop=(), prefix_bytes=24 << 20)
    changed = total = 0
    with ThreadPoolExecutor(2) as pool:
        for seed in range(schedules):
            for read in pool.map(lambda s: run_schedule(lm, s, texts), (2 * seed, 2 * seed + 1)):
                changed += sum(got != alone[number][: len(got)] for number, got in read)
                total += sum(bool(got) for _, got in read)
    print(f"{folder.name}: {changed} of {total} texts changed; {lm.statistics}", flush=True)
    return changed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--schedules", type=int, default=200)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    return int(
        sum(count_changed(f, options.schedules, options.threads) for f in options.folders) > 0
    )


if __name__ == "__main__":
    raise SystemExit(main())
