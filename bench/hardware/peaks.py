"""The most that this CPU gets out of each instruction that products use."""

import functools
import subprocess
import tempfile
from pathlib import Path

# The products in each lane, and the assembly that adds them to %0. %1 is spare, and %2 a factor.
INSTRUCTIONS = {
    "vfmadd": (1, None),
    "vpdpbusd": (4, "vpdpbusd %2, %2, %0"),
    "vpdpwssd": (2, "vpdpwssd %2, %2, %0"),
    "vdpbf16ps": (2, "vdpbf16ps %2, %2, %0"),
    "vpmaddubsw": (4, "vpmaddubsw %2, %2, %1; vpaddw %1, %0, %0"),
    "pmaddwd": (2, "vpmaddwd %2, %2, %1; vpaddd %1, %0, %0"),
    "sdot": (4, "sdot %0.4s, %2.16b, %2.16b"),
    "udot": (4, "udot %0.4s, %2.16b, %2.16b"),
    "ummla": (8, "ummla %0.4s, %2.16b, %2.16b"),
    "usdot": (4, "usdot %0.4s, %2.16b, %2.16b"),
    "smmla": (8, "smmla %0.4s, %2.16b, %2.16b"),
    "usmmla": (8, "usmmla %0.4s, %2.16b, %2.16b"),
    "bfmmla": (4, "bfmmla %0.4s, %2.8h, %2.8h"),
    "bfdot": (2, "bfdot %0.4s, %2.8h, %2.8h"),
}


@functools.cache
def peak_of(instruction: str, threads: int) -> float:
    """In billions of operations a second, where a product and its addition are two."""
    products, step = INSTRUCTIONS[instruction]
    flags = ["-std=c++20", "-O2", "-march=native", "-ffp-contract=fast", "-pthread"]
    if step:
        flags.append(f'-DSTEP="{step}"')
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "peak"
        source = Path(__file__).with_name("peak.cpp")
        subprocess.run(["c++", *flags, source, "-o", program], check=True)
        return 2 * products * float(subprocess.check_output([program, str(threads)]))
