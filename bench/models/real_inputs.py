"""Real inputs for four trained models, from Debian's text, photographs, speech and fonts.

Each function gives `count` calls, and no two of them share any text, pixels or sound.
"""

import itertools
import re
import wave
from collections.abc import Callable
from pathlib import Path

import numpy as np
from common.engines import Arrays
from huggingface_hub import hf_hub_download
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps
from tokenizers import Tokenizer

LICENCES = Path("/usr/share/common-licenses")
PHOTOGRAPHS = Path("/usr/share/backgrounds/mate/nature")
SPEECH = Path("/usr/share/pocketsphinx/test/data")
FONTS = Path("/usr/share/fonts/truetype/dejavu")


def sentences() -> list[str]:
    names = ["GPL-3", "Apache-2.0", "MPL-2.0", "GFDL-1.3", "LGPL-2.1", "Artistic"]
    text = " ".join(" ".join((LICENCES / name).read_text().split()) for name in names)
    return list(dict.fromkeys(re.findall(r"[A-Z][^.]{60,400}\.", text)))


def queries_with_passages(count: int, passages: int = 8) -> list[Arrays]:
    """Each query is a few words of its first passage."""
    file = hf_hub_download("cross-encoder/ms-marco-MiniLM-L6-v2", "tokenizer.json")
    tokenizer = Tokenizer.from_file(file).compile()

    def tokens(text: str) -> list[int]:
        row = tokenizer.encode(text)
        return list(itertools.compress(row.ids, row.attention_mask))

    texts = sentences()
    calls = []
    for call in range(count):
        batch = texts[call::count][:passages]
        query = tokens(" ".join(batch[0].split()[2:9]))
        rows = [query + tokens(text)[1:] for text in batch]
        ids = np.array(list(itertools.zip_longest(*rows, fillvalue=0))).T.copy()
        calls.append({"input_ids": ids, "attention_mask": (ids != 0).astype(np.int64)})
    return calls


def photographs(count: int) -> list[Arrays]:
    """Strips of each photograph in turn, cropped and normalised as for ImageNet."""
    files = sorted(PHOTOGRAPHS.glob("*.jpg"))
    strips = -(-count // len(files))
    calls = []
    for file in files:
        image = Image.open(file).convert("RGB")
        for strip in range(strips):
            left, right = (edge * image.width // strips for edge in (strip, strip + 1))
            crop = ImageOps.fit(image.crop((left, 0, right, image.height)), (224, 224))
            pixels = (np.asarray(crop) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
            calls.append({"pixel_values": pixels.transpose(2, 0, 1)[None].astype("f4", "C")})
    return calls[:count]


def speech(count: int) -> list[Arrays]:
    """Equal parts of 44 seconds, from several speakers."""
    recordings = []
    for file in sorted([*SPEECH.glob("librivox/*.wav"), *SPEECH.glob("cards/*.wav")]):
        with wave.open(str(file)) as sound:
            recordings.append(sound.readframes(sound.getnframes()))
    recordings += [file.read_bytes() for file in sorted(SPEECH.glob("*.raw"))]
    clips = np.array_split(np.frombuffer(b"".join(recordings), "<i2").astype("f4"), count)
    return [{"input_values": ((clip - clip.mean()) / clip.std())[None]} for clip in clips]


def printed_lines(count: int, lines: int = 6) -> list[Arrays]:
    """Text in various fonts and shades, blurred and with noise, as a scanner gives it."""
    generator = np.random.default_rng(0)
    fonts = itertools.cycle(sorted(FONTS.glob("DejaVuS*.ttf")))
    images = []
    for text in sentences()[: count * lines]:
        image = Image.new("L", (320, 48), int(generator.integers(190, 256)))
        font = ImageFont.truetype(next(fonts), int(generator.integers(24, 34)))
        ImageDraw.Draw(image).text((4, 6), text[4:].lstrip(), int(generator.integers(80)), font)
        blurred = image.filter(ImageFilter.GaussianBlur(generator.uniform(0, 1.2)))
        images.append(np.asarray(blurred) / 127.5 - 1 + generator.normal(0, 0.03, (48, 320)))
    batches = np.array(images, np.float32).reshape(count, lines, 1, 48, 320)
    return [{"x": batch.repeat(3, axis=1)} for batch in batches]


INPUTS: dict[str, Callable[[int], list[Arrays]]] = {
    "reranker": queries_with_passages,
    "dinov2": photographs,
    "wav2vec2": speech,
    "ocr_recognise": printed_lines,
}
