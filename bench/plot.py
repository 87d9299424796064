"""Draws ratios as an SVG: a dot for the median and a line for the range, on a log scale."""

from fractions import Fraction
from html import escape
from math import log2
from statistics import median

LABELS, OCTAVE, STEP, TOP = 400, 70, 26, 36
TICKS = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, 2)
TITLE = "Time or cost of daplrs divided by the best peer's: median and range. Lower is better"


def place(ratio: float) -> float:
    return LABELS + 20 + OCTAVE * log2(min(max(ratio, TICKS[0]), TICKS[-1]) / TICKS[0])


def text(x: float, y: float, anchor: str, words: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def draw(bars: list[tuple[str, list[float]]]) -> str:
    """Each bar is a label and its samples, in which less is better."""
    width, bottom = place(TICKS[-1]) + 40, TOP + STEP * len(bars)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{bottom + 30}"'
        ' font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(width / 2, 20, "middle", TITLE),
    ]
    for tick in TICKS:
        colour = "black" if tick == 1 else "#ddd"
        parts.append(f'<path d="M{place(tick):.0f} {TOP}V{bottom}" stroke="{colour}"/>')
        parts.append(text(place(tick), bottom + 18, "middle", str(Fraction(tick))))
    for index, (label, samples) in enumerate(bars):
        y, middle = TOP + STEP * (index + 0.5), median(samples)
        low, high = place(min(samples)), place(max(samples))
        colour = "#1a7f37" if middle <= 1 else "#cf222e"
        parts += [
            text(LABELS, y + 4, "end", label),
            f'<path d="M{low:.0f} {y:.0f}H{high:.0f}" stroke="{colour}" stroke-width="2"/>',
            f'<circle cx="{place(middle):.0f}" cy="{y:.0f}" r="5" fill="{colour}"/>',
            text(high + 10, y + 4, "start", f"{middle:.2f}"),
        ]
    return "\n".join([*parts, "</svg>\n"])
