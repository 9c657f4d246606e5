"""Draws docs/routing.svg: `skyfare bench routing --traces DIR --json | python bench/routing/plot.py`."""

import json
import sys
from typing import Any

COLOURS = {"greedy": "#b0b7c3", "uniform-progress": "#6b7483", "skyfare": "#2456d6"}  # the policies that are on time
LEFT, TOP, BAR, SCALE = 100, 56, 14, 290


def draw(report: dict[str, Any]) -> str:
    rows = {row["name"]: {"all jobs": row["cost_vs_optimum"], **row["markets"]} for row in report["policies"]}
    parts = [f'<text x="{LEFT}" y="18" font-weight="bold">Cost over the optimum, by market</text>']
    for index, (name, colour) in enumerate(COLOURS.items()):
        x = LEFT + 140 * index
        parts.append(f'<rect x="{x}" y="29" width="11" height="11" fill="{colour}"/>')
        parts.append(f'<text x="{x + 16}" y="39">{name}</text>')
    y = TOP
    for market in rows["skyfare"]:
        parts.append(f'<text x="{LEFT - 8}" y="{y + 2 * BAR - 3}" text-anchor="end">{market}</text>')
        for name, colour in COLOURS.items():
            excess = rows[name][market] - 1
            parts.append(f'<rect x="{LEFT}" y="{y}" width="{excess * SCALE:.0f}" height="{BAR - 2}" fill="{colour}"/>')
            parts.append(f'<text x="{LEFT + excess * SCALE + 5:.0f}" y="{y + 10}">+{excess:.0%}</text>')
            y += BAR
        y += BAR
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{y}" font-family="sans-serif" font-size="12">'
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>"])


if __name__ == "__main__":
    print(draw(json.load(sys.stdin)))
