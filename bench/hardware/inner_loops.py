"""The share of Neoverse V1's peak that llvm-mca gives the inner loop of each matrix instruction.

It needs no Arm machine, and measures nothing: llvm-mca takes every load to hit the nearest cache.
"""

import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx

COMMAND = Path(__file__).parents[2] / "build" / "bin" / "insitu"
TARGET = ["--target=aarch64-linux-gnu", "--cpu=neoverse-v1"]
MCA = ["llvm-mca-19", "-mtriple=aarch64", "-mcpu=neoverse-v1"]
# Each instruction, with the types of data and weights and the flags that lead to it.
PRODUCTS = {
    "smmla": ("int8", "int8", []),
    "usmmla": ("uint8", "int8", []),
    "bfmmla": ("float", "float32", ["--precision=bfloat16"]),
}


def assembly(data: str, weights: str, flags: list[str]) -> str:
    operator = "MatMul" if data == "float" else "MatMulInteger"
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21]>
        product ({data}[192, 768] x) => (y) {{ y = {operator}(x, w) }}""")
    numbers = np.random.default_rng(0).integers(-127, 128, (768, 768)).astype(weights)
    model.graph.initializer.append(onnx.numpy_helper.from_array(numbers, "w"))
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        onnx.save(model, file.name)
        return subprocess.check_output(
            [COMMAND, "opt", file.name, "--emit=asm", *TARGET, *flags], text=True
        )


def cycles_of(lines: list[str]) -> float:
    """For each trip of a loop."""
    trips = 200
    report = subprocess.check_output(
        [*MCA, f"-iterations={trips}"], input="\n".join(lines), text=True
    )
    return int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / trips


def main() -> None:
    print(
        "| instruction | in each trip | other instructions | share of peak |\n" + "| --- " * 4 + "|"
    )
    for name, product in PRODUCTS.items():
        loops = re.findall(
            r"^(\.LBB\w+):.*\n((?:[ \t].*\n)*?\s+b\.\w+\s+\1\n)", assembly(*product), re.M
        )
        body = max((text for _, text in loops), key=lambda text: text.count(f"\t{name}\t"))
        lines = [line for line in body.splitlines() if not line.lstrip().startswith("//")]
        count = body.count(f"\t{name}\t")
        fields = "8h" if name == "bfmmla" else "16b"
        peak = cycles_of([f"{name} v{i}.4s, v30.{fields}, v31.{fields}" for i in range(24)]) / 24
        print(
            f"| `{name}` | {count} | {len(lines) - count} | {count * peak / cycles_of(lines):.0%} |"
        )


if __name__ == "__main__":
    main()
