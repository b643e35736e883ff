"""Draws speed against error, from a file of `budget.py --json`, as an SVG with a panel a model."""

import argparse
import json
import math
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

WIDTH, HEIGHT, LEFT, TOP, GAP = 170, 190, 50, 28, 26
ERRORS = {1e-6: "0.0001%", 1e-4: "0.01%", 1e-2: "1%", 1: "100%"}
COLOURS = {"insitu": "#2563a8", "ONNX Runtime int8": "#c8551b", "OpenVINO": "#3d8b4f"}


def label(x: float, y: float, text: str, anchor: str = "middle", colour: str = "black") -> str:
    place = f'x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}"'
    return f"<text {place}>{escape(text)}</text>"


def panel(rows: list[dict[str, Any]], left: int, speeds: list[float]) -> list[str]:
    def x(error: float) -> float:
        return left + WIDTH * (1 + math.log10(min(max(error, min(ERRORS)), 1)) / 6)

    def y(speed: float) -> float:
        return TOP + HEIGHT * (speeds[-1] - speed) / (speeds[-1] - speeds[0])

    parts = [label(left + WIDTH / 2, TOP - 10, rows[0]["model"])]
    for error, text in ERRORS.items():
        parts.append(f'<path d="M{x(error):.0f} {TOP}v{HEIGHT}" stroke="#ddd"/>')
        parts += [label(x(error), TOP + HEIGHT + 16, text)] * (error < 1)
    for speed in speeds:
        colour = "#888" if speed == 1 else "#ddd"
        parts.append(f'<path d="M{left} {y(speed):.0f}h{WIDTH}" stroke="{colour}"/>')
        parts += [label(left - 8, y(speed) + 4, f"{speed:g}×", "end")] * (left == LEFT)
    line = []
    for row in rows:
        cx, cy = f"{x(row['error']):.0f}", f"{y(row['speed_up']):.0f}"
        colour = COLOURS.get(row["engine"], COLOURS["insitu"])
        parts.append(f'<circle cx="{cx}" cy="{cy}" r="4" fill="{colour}"/>')
        line += [f"{cx},{cy}"] * (row["engine"] not in COLOURS)
    return [
        *parts,
        f'<polyline points="{" ".join(line)}" fill="none" stroke="{COLOURS["insitu"]}"/>',
    ]


def draw(rows: list[dict[str, Any]]) -> str:
    models = list(dict.fromkeys(row["model"] for row in rows))
    quarters = [4 * row["speed_up"] for row in rows]
    speeds = [n / 4 for n in range(math.floor(min(quarters)), math.ceil(max(quarters)) + 1)]
    width, bottom = LEFT + (WIDTH + GAP) * len(models), TOP + HEIGHT
    parts = [f'<rect width="{width}" height="{bottom + 66}" fill="white"/>']
    for number, model in enumerate(models):
        own = [row for row in rows if row["model"] == model]
        parts += panel(own, LEFT + (WIDTH + GAP) * number, speeds)
    parts.append(label(width / 2, bottom + 36, "error, against speed as a multiple of our float32"))
    for number, (engine, colour) in enumerate(COLOURS.items()):
        parts.append(label(width * (number + 1) / 4, bottom + 56, f"● {engine}", colour=colour))
    size = f'width="{width}" height="{bottom + 66}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=Path)
    parser.add_argument("svg", type=Path)
    options = parser.parse_args()
    options.svg.write_text(draw(json.loads(options.rows.read_text())), encoding="utf-8")


if __name__ == "__main__":
    main()
