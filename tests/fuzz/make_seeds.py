"""Writes the fuzzers' first inputs, from the project's own models, into a folder for each."""

import shutil
import sys
from pathlib import Path

import numpy as np

TESTS = Path(__file__).resolve().parents[1]
sys.path.append(str(TESTS / "python"))

import small_models  # noqa: E402


def main(root: Path) -> None:
    for name in ("artifact", "npy", "onnx", "relax"):
        (root / name).mkdir(parents=True, exist_ok=True)

    whole = (TESTS / "data/dense-version-1.insitu").read_bytes()
    table = whole[64 : 64 + int.from_bytes(whole[16:24], "little")]
    (root / "artifact/whole").write_bytes(whole)
    # The table ends with the count of constants and the size of the one that it has.
    (root / "artifact/table").write_bytes(table[:-16] + bytes(8))

    x = small_models.pattern(2, 3)
    np.save(root / "npy/plain.npy", x)
    np.save(root / "npy/fortran.npy", np.asfortranarray(x.astype(">i8")))
    np.savez_compressed(root / "npy/two.npz", x=x, mask=x > 0)

    models = [
        small_models.dense_layer(x),
        small_models.growing_cache(),
        small_models.sum_along_given_axes(),
    ]
    for number, model in enumerate(models):
        (root / f"onnx/{number}").write_bytes(model.SerializeToString())

    for program in [*TESTS.rglob("*.relax"), *small_models.EXAMPLES.glob("*.relax")]:
        shutil.copy(program, root / "relax")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
