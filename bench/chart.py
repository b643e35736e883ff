"""Draws the speed-ups in a file from `run.py --json` as an SVG bar chart."""

import argparse
import json
from pathlib import Path
from xml.sax.saxutils import escape

ROW_HEIGHT = 22
LABEL_WIDTH = 170
UNIT_WIDTH = 220


def draw(ratios: dict[str, float]) -> str:
    bottom = ROW_HEIGHT * len(ratios) + 10
    width = round(LABEL_WIDTH + UNIT_WIDTH * max(1.0, *ratios.values()) + 60)
    parts = [f'<rect width="{width}" height="{bottom + 30}" fill="white"/>']
    for row, (name, ratio) in enumerate(ratios.items()):
        top = 10 + ROW_HEIGHT * row
        length = round(UNIT_WIDTH * ratio)
        parts += [
            f'<text x="{LABEL_WIDTH - 8}" y="{top + 13}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{LABEL_WIDTH}" y="{top}" width="{length}" height="16" fill="#4c83b6"/>',
            f'<text x="{LABEL_WIDTH + length + 6}" y="{top + 13}">{ratio:.2f}</text>',
        ]
    level = LABEL_WIDTH + UNIT_WIDTH
    parts += [
        f'<path d="M{level} 4V{bottom}" stroke="black" stroke-dasharray="3"/>',
        f'<text x="{level}" y="{bottom + 16}" text-anchor="middle">the faster peer</text>',
    ]
    size = f'width="{width}" height="{bottom + 30}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=Path)
    parser.add_argument("svg", type=Path)
    options = parser.parse_args()
    rows = json.loads(options.rows.read_text())
    options.svg.write_text(draw({row["name"]: row["ratio"] for row in rows}))


if __name__ == "__main__":
    main()
