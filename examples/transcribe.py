"""Writes down the speech in a WAV file with Whisper, 30 seconds at a time.

usage: transcribe.py FOLDER SOUND.wav

docs/generation.md says how to export the folder.
"""

import json
import sys
import wave
from pathlib import Path

import numpy as np
import numpy.typing as npt
from tokenizers import Tokenizer

import insitu

Floats = npt.NDArray[np.floating]

RATE, WINDOW, HOP = 16_000, 400, 160
CLIP = 30 * RATE


def read_sound(path: str) -> Floats:
    """One channel at Whisper's rate."""
    with wave.open(path) as file:
        if file.getsampwidth() != 2:
            raise wave.Error("its samples must have 16 bits")
        frames = np.frombuffer(file.readframes(file.getnframes()), "<i2")
        sound = frames.reshape(-1, file.getnchannels()).mean(1) / 2**15
        count = len(sound) * RATE // file.getframerate()
    if count == 0:
        raise wave.Error("it holds no sound")
    return np.asarray(np.fft.irfft(np.fft.rfft(sound), count) * (count / len(sound)))


def mel_filters(count: int) -> Floats:
    """Triangles of equal area on Slaney's scale, which is linear up to 1 kHz, or 15 mels."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2 / 1000) / step, count + 2)
    corners = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * step))
    bins = np.fft.rfftfreq(WINDOW, 1 / RATE)
    triangles = [corners[i : i + 3] for i in range(count)]
    return np.stack([np.interp(bins, at, [0, 2 / (at[2] - at[0]), 0]) for at in triangles])


def log_mel(sound: Floats, count: int) -> Floats:
    """Whisper's features for a clip: [count, 3000]."""
    padded = np.pad(np.pad(sound, (0, CLIP - len(sound))), WINDOW // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, WINDOW)[:CLIP:HOP]
    power = np.abs(np.fft.rfft(frames * np.hanning(WINDOW + 1)[:-1])) ** 2
    levels = np.log10(np.maximum(mel_filters(count) @ power.T, 1e-10))
    return np.asarray((np.maximum(levels, levels.max() - 8) + 4) / 4, np.float32)


def main(folder: Path, path: str) -> None:
    sound = read_sound(path)
    whisper = insitu.Generator(folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    mels = json.loads((folder / "config.json").read_text())["num_mel_bins"]
    for start in range(0, len(sound), CLIP):
        features = {"input_features": log_mel(sound[start : start + CLIP], mels)[None]}
        # With an empty prompt, Whisper finds the language itself.
        (tokens,) = whisper.generate([[]], encoder_inputs=features)
        print(tokenizer.decode(tokens).strip(), flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        main(Path(sys.argv[1]), sys.argv[2])
    except (wave.Error, EOFError) as error:
        sys.exit(f"{sys.argv[2]} cannot be read as a WAV file: {error}")
    except (insitu.Error, OSError) as error:
        sys.exit(str(error))
