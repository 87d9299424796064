"""Draws ratios over message size as an SVG: a line for the median and a band for the range."""

from html import escape
from math import log2
from statistics import median

from rows import Row

LEFT, TOP, WIDTH, HEIGHT = 50, 56, 684, 240
RATIOS = (0.25, 0.5, 1, 2, 4)
SIZES = [1 << shift for shift in range(4, 23, 2)]
SMALLEST = 8
COLOURS = ("#0969da", "#bc4c00")


def size_name(size: int) -> str:
    for unit, name in ((1 << 20, "MiB"), (1 << 10, "KiB")):
        if size >= unit:
            return f"{size / unit:g} {name}"
    return f"{size} B"


def across(size: int) -> float:
    return LEFT + WIDTH * log2(size / SMALLEST) / log2(SIZES[-1] / SMALLEST)


def down(ratio: float) -> float:
    shown = min(max(ratio, RATIOS[0]), RATIOS[-1])
    return TOP + HEIGHT * log2(RATIOS[-1] / shown) / log2(RATIOS[-1] / RATIOS[0])


def text(x: float, y: float, anchor: str, words: str, colour: str = "black") -> str:
    place = f'x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"'
    return f'<text {place} fill="{colour}">{escape(words)}</text>'


def points(curve: list[tuple[int, float]]) -> str:
    return " ".join(f"{across(size):.0f},{down(ratio):.0f}" for size, ratio in curve)


def draw(title: str, curves: dict[str, dict[int, Row]]) -> str:
    right, bottom = LEFT + WIDTH, TOP + HEIGHT
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{right + 30}" height="{bottom + 30}"'
        ' font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(LEFT, 20, "start", f"{title}: ratio of times. Lower is better"),
    ]
    for ratio in RATIOS:
        colour = "black" if ratio == 1 else "#ddd"
        parts.append(f'<path d="M{LEFT} {down(ratio):.0f}H{right}" stroke="{colour}"/>')
        parts.append(text(LEFT - 8, down(ratio) + 4, "end", f"{ratio:g}"))
    parts += [text(across(size), bottom + 20, "middle", size_name(size)) for size in SIZES]
    for index, ((name, curve), colour) in enumerate(zip(curves.items(), COLOURS, strict=True)):
        low, middle, high = (
            [(size, pick(row.ratios())) for size, row in curve.items()]
            for pick in (min, median, max)
        )
        parts += [
            text(LEFT + 110 * index, 42, "start", name, colour),
            f'<polygon points="{points(low + high[::-1])}" fill="{colour}" opacity="0.15"/>',
            f'<polyline points="{points(middle)}" fill="none" stroke="{colour}" stroke-width="2"/>',
        ]
    return "\n".join([*parts, "</svg>\n"])
