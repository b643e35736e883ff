"""Decodes greedily with the cache carried, beside ONNX Runtime, and watches the memory.

usage: decode.py GPT2_DECODE.onnx [STEPS]
"""

import json
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import insitu

FIRST_TOKEN = 464
Array = np.ndarray[Any, Any]


def decode(step: Callable[[dict[str, Array]], Array], steps: int) -> tuple[list[int], Array]:
    """The tokens, and the logit of each."""
    tokens, best = [FIRST_TOKEN], []
    for length in range(1, steps + 1):
        mask = np.ones((1, length), np.int64)
        logits = step({"input_ids": np.array([tokens[-1:]]), "attention_mask": mask})
        tokens.append(int(logits.argmax()))
        best.append(logits.max())
    return tokens, np.array(best)


def anonymous_bytes() -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(r"RssAnon:\s+(\d+)", status)[0])


def main(path: str, steps: int) -> int:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    ports = [port for port in session.get_inputs() if port.name.startswith("past")]
    carry = {port.name: port.name.replace("past", "present") for port in ports}
    cache = {p.name: np.zeros([0 if d == "past" else d for d in p.shape], "f4") for p in ports}

    def peer_step(feeds: dict[str, Array]) -> Array:
        logits, *presents = session.run(["logits", *carry.values()], feeds | cache)
        cache.update(zip(carry, presents, strict=True))
        return np.asarray(logits)

    expected_tokens, expected_logits = decode(peer_step, steps)

    model = insitu.compile(path, carry=carry, max_dims={"past": steps}, threads=1, cache=False)
    state = model.new_state()
    resident = []

    def own_step(feeds: dict[str, Array]) -> Array:
        resident.append(anonymous_bytes())
        return model.run(feeds, state=state)["logits"]

    tokens, logits = decode(own_step, steps)
    values = json.loads(model.explain().json())["values"]
    in_place = sum(values[output]["storage"] == name for name, output in carry.items())
    print(f"tokens equal: {tokens == expected_tokens}, {len(set(tokens))} distinct")
    print(f"largest difference in a chosen logit: {np.abs(logits - expected_logits).max():.1e}")
    print(f"caches that are extended in place: {in_place} of {len(carry)}")
    growth = (resident[-1] - resident[1]) / 2**20
    print(f"memory grew {growth:.2f} MiB; the state's rows are {state.nbytes / 2**20:.2f} MiB")
    return int(tokens != expected_tokens)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    sys.exit(main(sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 256))
