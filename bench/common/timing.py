"""Times engines in interleaved rounds, since a machine's speed drifts far more than a ratio."""

import statistics
import time
from contextlib import nullcontext

from common.engines import PEERS, Arrays, Engine, Peer

# Long enough for the last engine's threads to stop spinning.
SETTLE_SECONDS = 0.12

Milliseconds = dict[str, float]


def median_milliseconds(engine: Engine, inputs: Arrays, seconds: float) -> float:
    """To four digits, as it is printed."""
    time.sleep(SETTLE_SECONDS)
    times: list[float] = []
    with engine.mode() if isinstance(engine, Peer) else nullcontext():
        engine(inputs)
        deadline = time.perf_counter() + seconds
        while len(times) < 3 or time.perf_counter() < deadline:
            start = time.perf_counter()
            engine(inputs)
            times.append(time.perf_counter() - start)
    return float(f"{1e3 * statistics.median(times):.4g}")


def speed_up(times: Milliseconds) -> float:
    """The faster peer's time, divided by ours."""
    return min(times[name] for name in times if name in PEERS) / times["insitu"]


def race(engines: dict[str, Engine], inputs: Arrays, rounds: int, seconds: float) -> Milliseconds:
    """The times of the round whose speed-up is the median, so that it follows from them."""
    results = [
        {name: median_milliseconds(run, inputs, seconds) for name, run in engines.items()}
        for _ in range(rounds)
    ]
    return sorted(results, key=speed_up)[(rounds - 1) // 2]


def time_cells(times: Milliseconds, peers: list[str]) -> list[str]:
    """Our time, each peer's and the speed-up."""
    cells = [f"{times[name]:g}" if name in times else "cannot run" for name in ["insitu", *peers]]
    return [*cells, f"{speed_up(times):.2f}"]
