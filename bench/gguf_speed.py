"""Times insitu and llama.cpp on one GGUF file, by the method of generation.py.

The default is a Q4_K_M file of Llama-3.2-1B's shape, with random weights.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

from common.generators import ENGINES
from generation import CACHE, FIGURES, lead_over_peers, memory_bandwidth, race, run_engine
from models.large_gguf import write_large_gguf


def default_file() -> Path:
    path = CACHE / "language" / "llama_1b_Q4_K_M.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_large_gguf(path.with_suffix(".partial"))
        path.with_suffix(".partial").rename(path)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path)
    parser.add_argument("--prompt", type=int, default=512)
    parser.add_argument("--new-tokens", type=int, default=32)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    file = options.file or default_file()

    with tempfile.TemporaryDirectory() as cache:
        os.environ["INSITU_CACHE"] = cache
        start = time.perf_counter()
        first = run_engine("insitu", file, options.threads, 400, 1)
        seconds = time.perf_counter() - start
        print(f"A first start and a prompt take {seconds:.0f} s and {first['mib']:,.0f} MiB.")
        engines = {name: file for name in ENGINES if name != "ONNX Runtime"}
        figures = race(engines, options.prompt, options)

    print("\n| | prefill, tokens/s | decode, tokens/s | MiB |\n| --- | --- | --- | --- |")
    for engine, own in figures.items():
        print(f"| {engine} | {' | '.join(f'{own[key]:,.1f}' for key in FIGURES)} |")
    leads = " | ".join(f"{lead_over_peers(figures, key):.2f}×" for key in FIGURES)
    print(f"| insitu's lead over the best | {leads} |")
    speed = file.stat().st_size * figures["insitu"]["decode"] / 1e9
    bandwidth = memory_bandwidth(options.threads)
    print(f"\ninsitu's steps read the file at {speed:.1f} GB/s, of {bandwidth:.1f}.")


if __name__ == "__main__":
    main()
