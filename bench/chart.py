"""Draw the speed-ups in the benchmark's JSON as an SVG bar chart."""

import argparse
import json
from html import escape
from pathlib import Path

LEFT, TOP, ROW, WIDTH = 150, 50, 22, 520
LONGEST = 10  # Larger ratios get a full bar; their label tells the rest.


def draw(device: str, rows: list[tuple[str, float, float | None]]) -> str:
    """Each row is a name, its speed-up and its target."""

    def x(ratio: float) -> str:
        return f"{LEFT + WIDTH * min(ratio, LONGEST) / LONGEST:.0f}"

    title = f"Speed-up over the peer's best, {device}"
    height = TOP + ROW * len(rows) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{LEFT + WIDTH + 60}" height="{height}" '
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="10" y="20" font-size="14">{escape(title)}</text>',
        f'<text x="10" y="38" fill="#555">Ticks mark targets. Bars stop at {LONGEST}x.</text>',
    ]
    for index, (name, speedup, target) in enumerate(rows):
        y = TOP + ROW * index
        colour = "#e6a23c" if target and speedup < target else "#4c8ed9"
        parts += [
            f'<text x="{LEFT - 6}" y="{y + 12}" text-anchor="end">{escape(name)}</text>',
            f'<path d="M{LEFT} {y + 8}H{x(speedup)}" stroke="{colour}" stroke-width="16"/>',
            f'<text x="{x(max(speedup, target or 0))}" dx="5" y="{y + 12}">{speedup:.1f}x</text>',
        ]
        if target:
            parts.append(f'<path d="M{x(target)} {y - 2}v20" stroke="black" stroke-width="2"/>')
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.chart", description=__doc__)
    parser.add_argument("results", type=Path, help="written by `python -m bench --json FILE`")
    parser.add_argument("chart", type=Path)
    arguments = parser.parse_args()
    results = json.loads(arguments.results.read_text(encoding="utf-8"))
    rows = [(r["workload"], r["speedup"], r["target"]) for r in results["rows"] if r["speedup"]]
    arguments.chart.write_text(draw(results["device"], rows), encoding="utf-8")


if __name__ == "__main__":
    main()
