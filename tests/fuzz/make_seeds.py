"""Writes the fuzzers' first inputs, from the project's own models, into a folder for each."""

import re
import sys
from pathlib import Path

import numpy as np

TESTS = Path(__file__).resolve().parents[1]
sys.path.append(str(TESTS / "python" / "common"))

import aliasing_programs  # noqa: E402
import onnx_models  # noqa: E402
import onnx_operator_table  # noqa: E402
import relax_operator_table  # noqa: E402
import small_models  # noqa: E402

# The fuzzer's inputs grow no longer than its longest seed, and short ones run faster.
MOST_BYTES = 3000


def onnx_seeds():
    yield small_models.dense_layer(small_models.pattern(2, 3))
    yield small_models.growing_cache()
    yield small_models.sum_along_given_axes()
    for operator, arrays, attributes in onnx_operator_table.CASES.values():
        small = [i for i, x in enumerate(arrays) if i > 0 and x is not None and np.size(x) <= 8]
        yield onnx_models.one_node(operator, *arrays, constants=small, **attributes)[0]
    for path in TESTS.glob("python/test_onnx_*.py"):
        for text in re.findall(r'parse\(\s*"""(.*?)"""', path.read_text(), re.DOTALL):
            yield onnx_models.parse(text)


def relax_seeds():
    for path in [*TESTS.rglob("*.relax"), *small_models.EXAMPLES.glob("*.relax")]:
        yield path.read_text()
    yield from map(aliasing_programs.generate, range(10))
    random = np.random.default_rng(0)
    for group in relax_operator_table.GROUPS.values():
        for call in [*group.calls.strip().splitlines(), *group.by_numpy]:
            inputs = {
                name: relax_operator_table.make_input(wanted, group.dtypes[0], random)
                for name, wanted in group.inputs.items()
                if re.search(rf"\b{name}\b", call)
            }
            yield relax_operator_table.program([call.strip()], inputs)


def main(root: Path) -> None:
    for name in ("artifact", "npy", "onnx", "relax"):
        (root / name).mkdir(parents=True, exist_ok=True)

    whole = (TESTS / "data/dense-version-2.insitu").read_bytes()
    table = whole[64 : 64 + int.from_bytes(whole[16:24], "little")]
    (root / "artifact/whole").write_bytes(whole)
    # The table ends with the count of constants and the size of the one that it has.
    (root / "artifact/table").write_bytes(table[:-16] + bytes(8))

    x = small_models.pattern(2, 3)
    np.save(root / "npy/plain.npy", x)
    np.save(root / "npy/fortran.npy", np.asfortranarray(x.astype(">i8")))
    np.savez_compressed(root / "npy/two.npz", x=x, mask=x > 0)

    seeds = {
        "onnx": [model.SerializeToString() for model in onnx_seeds()],
        "relax": [text.encode() for text in relax_seeds()],
    }
    for name, files in seeds.items():
        for number, contents in enumerate(files):
            if len(contents) <= MOST_BYTES:
                (root / name / str(number)).write_bytes(contents)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
