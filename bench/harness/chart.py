"""The headline ratios as an SVG bar chart."""

import json
import math
from collections.abc import Iterable, Iterator
from statistics import geometric_mean

from harness.measurement import THE_TEN, Headline

CPU_PEERS = ("ggml", "ik")
#: Each with its suite.
HEADLINES = (
    ("llama", Headline("llama.cpp with the plug-in, prompt / without", r"\w+/prompt", ("llama.cpp",))),
    ("llama", Headline("llama.cpp with the plug-in, generation / without", r"\w+/generate", ("llama.cpp",))),
    ("dequant", Headline("Decoding in cache / native ggml", r"q\d_[01K]/cache", ("ggml",))),
    ("matmul", Headline("CPU product, batch 1 / ggml or ik", rf"{THE_TEN}/1", CPU_PEERS)),
    ("matmul", Headline("CPU product, batch 32 / ggml or ik", rf"{THE_TEN}/32", CPU_PEERS)),
    ("matmul", Headline("CPU product, batch 512 / ggml or ik", rf"{THE_TEN}/512", CPU_PEERS)),
    ("matmul", Headline("CPU product in place / plain ggml", rf"{THE_TEN}/in-place", ("ggml",))),
    ("gpu", Headline("Vulkan product, batch 1 / ggml", r"\w+/1", ("ggml",))),
    ("gpu", Headline("Vulkan product, batch 32 / ggml", r"\w+/32", ("ggml",))),
    ("score", Headline("Scoring / ONNX Runtime int8", r"\w+/(cached|uncached|long)", ("ort-int8",))),
    ("score", Headline("Scoring a keystroke / ONNX Runtime int8", r"\w+/typing", ("ort-int8",))),
    ("engram", Headline("Engram token from disk / plain", "token/cold", ("plain",))),
    ("draft", Headline("Draft from a table / plain", "next/(o4|o8|large)", ("plain",))),
)

WIDTH, ROW_HEIGHT, LABEL_WIDTH = 760, 24, 330
#: Bars grow from a ratio of 1 on a logarithmic scale, to the left for a loss.
ORIGIN, PIXELS_PER_DOUBLING = 430, 100


def _means(json_lines: Iterable[str]) -> Iterator[tuple[str, float]]:
    results = [json.loads(line) for line in json_lines]
    for suite, headline in HEADLINES:
        ratios = headline.ratios((r["case"], r["peer"], r["ratio"]) for r in results if r["suite"] == suite)
        if ratios:
            yield headline.label, geometric_mean(ratios.values())


def _bar(row: int, label: str, ratio: float) -> str:
    top = ROW_HEIGHT * row + 8
    end = min(max(ORIGIN + PIXELS_PER_DOUBLING * math.log2(ratio), LABEL_WIDTH + 10), WIDTH - 50)
    colour = "#2b7bba" if ratio >= 1 else "#c8553d"
    return (
        f'<text x="{LABEL_WIDTH}" y="{top + 13}" text-anchor="end">{label}</text>'
        f'<rect x="{min(end, ORIGIN):.0f}" y="{top}" width="{abs(end - ORIGIN):.0f}" height="17" '
        f'fill="{colour}"/><text x="{max(end, ORIGIN) + 6:.0f}" y="{top + 13}">{ratio:.2f}×</text>'
    )


def svg(json_lines: Iterable[str]) -> str:
    bars = [_bar(row, label, ratio) for row, (label, ratio) in enumerate(_means(json_lines))]
    bottom = ROW_HEIGHT * len(bars) + 8
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 26}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        *bars,
        f'<path d="M{ORIGIN} 4V{bottom}" stroke="black"/>',
        f'<text x="{ORIGIN}" y="{bottom + 16}" text-anchor="middle">as fast as the peer</text>',
        "</svg>\n",
    ]
    return "\n".join(lines)
