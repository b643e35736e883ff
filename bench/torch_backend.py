"""Times `torch.compile(backend="insitu")` beside eager PyTorch and Inductor with freezing.

Each model of the zoo must compile whole, in strict mode. A compile's time is that of the first
call, with empty caches unless --inductor-cache names a folder that an earlier run filled. Each
row's times are those of the interleaved round whose speed-up is the median.
"""

import argparse
import ctypes
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch._inductor.config
from common.engines import Arrays, Engine, relative_error
from common.timing import Milliseconds, median_milliseconds
from models import zoo

import insitu.torch  # noqa: F401

TOLERANCE = 2e-4
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


class Contest(NamedTuple):
    engines: dict[str, Engine]
    compile_seconds: dict[str, float]
    error: float


def engine_of(function: Callable[..., Any], case: zoo.Case, **layout: Any) -> Engine:
    tensors = [x.contiguous(**layout) for x in case.inputs.values()]

    def run(_: Arrays) -> list[Any]:
        with torch.no_grad():
            return [y.numpy() for y in function(*tensors)]

    return run


def prepare(name: str, backends: list[str]) -> Contest:
    case = zoo.build(name)
    engines = {"eager": engine_of(case, case)}
    if "image" in case.inputs:
        twin = zoo.build(name).to(memory_format=torch.channels_last)
        engines["eager, channels last"] = engine_of(twin, case, memory_format=torch.channels_last)
    seconds = {}
    for backend in backends:
        options = {"strict": True, "cache": False} if backend == "insitu" else None
        compiled = torch.compile(
            case, backend=backend, fullgraph=True, dynamic=False, options=options
        )
        engines[backend] = engine_of(compiled, case)
        start = time.perf_counter()
        # It changes how Dynamo traces, so insitu does not get it.
        with torch._inductor.config.patch(freezing=backend == "inductor"):
            engines[backend]({})
        seconds[backend] = time.perf_counter() - start
    return Contest(engines, seconds, relative_error(engines["insitu"]({}), engines["eager"]({})))


def speed_up(times: Milliseconds) -> float:
    return min(time for name, time in times.items() if name != "insitu") / times["insitu"]


def race(contest: Contest, rounds: int, seconds: float) -> Milliseconds:
    results = [
        {name: median_milliseconds(run, {}, seconds) for name, run in contest.engines.items()}
        for _ in range(rounds)
    ]
    return sorted(results, key=speed_up)[(rounds - 1) // 2]


def row(name: str, contest: Contest, times: Milliseconds) -> str:
    eager = min(time for engine, time in times.items() if engine.startswith("eager"))
    cells = [name, f"{times['insitu']:g}", f"{eager:g}", f"{times['inductor']:g}"]
    cells += [f"{speed_up(times):.2f}", *(f"{s:.1f}" for s in contest.compile_seconds.values())]
    return f"| {' | '.join(cells)} | {contest.error:.0e} |"


def configure(threads: int, inductor_cache: str) -> None:
    torch.set_num_threads(threads)
    # PyTorch is far faster if malloc keeps its memory, as the allocators that it recommends do.
    for parameter, value in ((M_TRIM_THRESHOLD, 2**31 - 1), (M_MMAP_MAX, 0)):
        ctypes.CDLL(None).mallopt(parameter, value)
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = inductor_cache
    # Neither back end's first model pays for loading Dynamo, or for probing the C++ compiler.
    for backend in ("insitu", "inductor"):
        torch.compile(lambda x: x + 1, backend=backend)(torch.ones(8))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", default=[*zoo.MODELS, *zoo.UNTUNED])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.3, help="for each engine in each round")
    parser.add_argument("--inductor-cache", help="a folder to keep Inductor's code in")
    options = parser.parse_args()

    titles = ["model", "insitu, ms", "eager, ms", "Inductor, ms", "speed-up"]
    titles += ["insitu's compile, s", "Inductor's, s", "error"]
    print(f"| {' | '.join(titles)} |\n|{' --- |' * len(titles)}")
    ratios, errors = [], []
    with tempfile.TemporaryDirectory() as empty:
        configure(options.threads, options.inductor_cache or empty)
        for name in options.names:
            torch._dynamo.reset()
            contest = prepare(name, ["insitu", "inductor"])
            times = race(contest, options.rounds, options.seconds)
            print(row(name, contest, times), flush=True)
            ratios.append(speed_up(times))
            errors.append(contest.error)
    print(f"\ngeometric mean over {len(ratios)} models: {statistics.geometric_mean(ratios):.2f}")
    return int(not all(error <= TOLERANCE for error in errors))


if __name__ == "__main__":
    raise SystemExit(main())
