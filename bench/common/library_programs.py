"""Programs that use ONNX Runtime through a library, and know nothing of insitu.

`library_programs.py NAME REPORT` runs one, and writes its results and times to REPORT as JSON.
Each function imports its library, loads the model and gives the work to be repeated.
"""

import json
import statistics
import sys
import time
import wave
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

# Labels must be equal on both engines, and numbers close.
Work = Callable[[], tuple[list[Any], Any]]

REPEATS = 3
MINILM = "Xenova/all-MiniLM-L6-v2"
GPT2 = "distilbert/distilgpt2"
LICENCE = Path(__file__).resolve().parents[2] / "LICENSE"
# Read aloud for LibriVox, from Debian's pocketsphinx-testdata.
SPEECH = Path("/usr/share/pocketsphinx/test/data/librivox")


def paragraphs() -> list[str]:
    return [" ".join(text.split()) for text in LICENCE.read_text().split("\n\n")][:16]


def magika() -> Work:
    from magika import Magika

    root = LICENCE.parent
    patterns = ("docs/*.md", "src/runtime/*.cpp", "python/insitu/*.py", "cmake/*")
    files = [path for pattern in patterns for path in sorted(root.glob(pattern))]
    identifier = Magika()

    def work() -> tuple[list[Any], Any]:
        results = identifier.identify_paths(files)
        return [str(r.output.label) for r in results], [r.score for r in results]

    return work


def fastembed() -> Work:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    TextEmbedding.add_custom_model(MINILM, PoolingType.MEAN, True, ModelSource(hf=MINILM), dim=384)
    model = TextEmbedding(MINILM)
    return lambda: ([], list(model.embed(paragraphs(), batch_size=4)))


def rapidocr() -> Work:
    import skimage.data
    from rapidocr import RapidOCR

    reader, scan = RapidOCR(), skimage.data.page()

    def work() -> tuple[list[Any], Any]:
        result = reader(scan)
        return list(result.txts), result.scores

    return work


def silero_vad() -> Work:
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    frames = b""
    for path in sorted(SPEECH.glob("*.wav")):
        with wave.open(str(path)) as file:
            frames += file.readframes(file.getnframes())
    audio = torch.from_numpy(np.frombuffer(frames, np.int16) / np.float32(2**15))
    model = load_silero_vad(onnx=True)
    return lambda: (get_speech_timestamps(audio, model), model.audio_forward(audio, 16000))


def optimum_encoder() -> Work:
    """With I/O binding, into PyTorch's tensors."""
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MINILM)
    model = ORTModelForFeatureExtraction.from_pretrained(
        MINILM, subfolder="onnx", file_name="model.onnx", use_io_binding=True
    )
    batches = [tokenizer(text, return_tensors="pt") for text in paragraphs()]
    return lambda: ([], [model(**batch).last_hidden_state.mean(1).numpy() for batch in batches])


def optimum_decoder() -> Work:
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import AutoTokenizer

    folder = Path(sys.prefix, "distilgpt2")
    if not (folder / "model.onnx").exists():
        ORTModelForCausalLM.from_pretrained(GPT2, export=True).save_pretrained(folder)
    model = ORTModelForCausalLM.from_pretrained(folder)
    prompt = AutoTokenizer.from_pretrained(GPT2)(paragraphs()[3], return_tensors="pt")

    def work() -> tuple[list[Any], Any]:
        result = model.generate(
            **prompt, max_new_tokens=24, return_dict_in_generate=True, output_scores=True
        )
        return result.sequences.tolist(), [float(s.softmax(-1).max()) for s in result.scores]

    return work


PROGRAMS = {
    program.__name__: program
    for program in (magika, fastembed, rapidocr, silero_vad, optimum_encoder, optimum_decoder)
}


def main(name: str, report: str) -> None:
    start = time.perf_counter()
    work = PROGRAMS[name]()
    labels, numbers = work()
    ends = [time.perf_counter()]
    for _ in range(REPEATS):
        work()
        ends.append(time.perf_counter())
    mapped = Path("/proc/self/maps").read_text()
    fields = {
        "labels": labels,
        "numbers": np.asarray(numbers, np.float64).ravel().tolist(),
        "first": ends[0] - start,
        "again": statistics.median(np.diff(ends)),
        "has_onnx_runtime": "onnxruntime_pybind11_state" in mapped or "libonnxruntime" in mapped,
    }
    Path(report).write_text(json.dumps(fields))


if __name__ == "__main__":
    main(*sys.argv[1:])
