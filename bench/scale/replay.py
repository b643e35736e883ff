"""Replays the tiles that `time_tiles` timed on any count of cores, as the pool would deal them."""

import heapq
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Machine:
    """Its cores are like the one that was timed. Bandwidths are in bytes a second."""

    cores: int
    launch_seconds: float  # To start and join one level of the tree of threads.
    core_bandwidth: float
    most_bandwidth: float

    @property
    def bandwidth(self) -> float:
        return min(self.cores * self.core_bandwidth, self.most_bandwidth)


def steal(queues: list[range], thief: int) -> range:
    """Takes the far half of the first queue, a power of two ahead, that has any tile."""
    for power in range((len(queues) - 1).bit_length()):
        victim = (thief + (1 << power)) % len(queues)
        if queue := queues[victim]:
            middle = queue.start + len(queue) // 2
            queues[victim] = range(queue.start, middle)
            return range(middle, queue.stop)
    return range(0)


def launch_seconds(tiles: list[float], fresh_start: float, machine: Machine) -> float:
    threads = min(machine.cores, len(tiles))
    if threads <= 1:
        return sum(tiles)
    firsts = [-(-len(tiles) * thread // threads) for thread in range(threads + 1)]
    queues = [range(firsts[thread], firsts[thread + 1]) for thread in range(threads)]
    # When each thread is next free, and the tile that it ran last. Tile 0 was timed as a first.
    free = [(0.0, thread, -1) for thread in range(threads)]
    now = 0.0
    while free:
        now, thread, previous = heapq.heappop(free)
        if queue := queues[thread] or steal(queues, thread):
            tile, queues[thread] = queue[0], queue[1:]
            seconds = tiles[tile] + (0 if tile == previous + 1 else fresh_start)
            heapq.heappush(free, (now + seconds, thread, tile))
    return now + machine.launch_seconds * (threads - 1).bit_length()


def step_seconds(record: dict[str, Any], machine: Machine) -> dict[str, float]:
    """Every byte that a kernel reads or writes counts against the bandwidth, cached or not."""
    spent: dict[str, float] = {}
    alone: dict[str, float] = {}
    moved: dict[str, float] = {}
    for launch in record["launches"]:
        step, tiles = launch["step"], launch["tiles"]
        spent[step] = spent.get(step, 0) + launch_seconds(tiles, launch["fresh_start"], machine)
        alone[step] = alone.get(step, 0) + sum(tiles)
        moved[step] = launch["bytes"]
    # What one core was seen to do is no less possible on several.
    return {
        step: max(seconds, min(moved[step] / machine.bandwidth, alone[step]))
        for step, seconds in spent.items()
    }


def call_seconds(record: dict[str, Any], machine: Machine) -> float:
    return float(record["seconds_between_launches"]) + sum(step_seconds(record, machine).values())
