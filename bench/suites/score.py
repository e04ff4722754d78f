"""The scorer beside ONNX Runtime, its loading beside reading the file, and two threads beside one.

cached.jsonl and uncached.jsonl hold 20 seeded calls of 9 texts of 10 random characters, after one context of
32 characters or after a new one each. long.jsonl joins the cached calls in pairs, for texts of 20
characters. The keystrokes of `typing` come from $LLMCORE_DATA.
"""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.context import ROOT, CompareError, Context, call, cmake_build, note
from harness.measurement import Headline, Measurement, Timing
from harness.peers import python_with

SHAPES = ("4m", "8m", "25m")
FOLDER = ROOT / "bench" / "score"
HEADLINES = (
    Headline("Scoring", r"\w+/(cached|uncached|long)", ("ort-int8",)),
    Headline("Scoring long texts", r"\w+/long", ("ort-int8",)),
    Headline("Scoring a keystroke", r"\w+/typing", ("ort-int8",)),
)


def run(context: Context) -> Iterator[Measurement]:
    def selected(case: str) -> bool:
        return re.search(context.pattern or "", case) is not None

    # Timing the load also writes the models.
    loads = replace(context, pattern="/load").run_contests("score")
    try:
        python = python_with(context.peers, "onnxruntime", "numpy", "onnx", "onnxruntime")
    except CompareError as error:
        note(f"ONNX Runtime is left out: {error}")
        yield from context.run_contests("score")
        return
    if context.rebuild:
        cmake_build(ROOT, context.build, "llmcore_cli")
    files = call_files()
    for shape in SHAPES:
        wanted = [f for f in files if selected(f"{shape}/{f.stem}") or selected(f"{shape}/{f.stem}/fast")]
        if wanted:
            yield from (m for m in race(context, python, shape, wanted) if selected(m.case))
    yield from (m for m in loads if selected(m.case))
    threaded = [case for case in ("25m/cached/2-threads", "25m/uncached/2-threads") if selected(case)]
    if threaded:
        yield from replace(context, pattern="|".join(threaded), rebuild=False).run_contests("score")


def call_files() -> list[Path]:
    files = [FOLDER / f"{calls}.jsonl" for calls in ("cached", "uncached", "long")]
    if data := os.environ.get("LLMCORE_DATA"):
        return [*files, Path(data) / "scorer" / "cases" / "typing.jsonl"]
    note("The typing cases are skipped: LLMCORE_DATA is not set")
    return files


def race(context: Context, python: Path, shape: str, files: list[Path]) -> Iterator[Measurement]:
    note(f"Racing ONNX Runtime on {shape}")
    model = context.peers / f"llmcore-{shape}.safetensors"
    options = ["--rounds", "1" if context.quick else "3", "--backend", context.backend or "cpu"]
    output = call(python, FOLDER / "race.py", context.build / "llmcore", model, *files, *options)
    for result in map(json.loads, output.splitlines()):
        case = f"{shape}/{result['calls']}"
        high = measurement(case, result["lanes"], "high")
        if result["peak_bytes"]:
            high.figures["mb_over_file"] = (result["peak_bytes"] - model.stat().st_size) / 1e6
        yield high
        yield measurement(f"{case}/fast", result["lanes"], "fast")


def measurement(case: str, lanes: dict[str, Any], precision: str) -> Measurement:
    ours = lanes[precision]
    int8 = min(lanes["u8"], lanes["s8"], key=lambda lane: lane["seconds"])
    return Measurement(
        case,
        Timing(ours["seconds"], ours["error"]),
        {"ort-f32": Timing(lanes["f32"]["seconds"]), "ort-int8": Timing(int8["seconds"], int8["error"])},
        {"p95_ms": ours["p95"] * 1e3, "int8_p95_ms": int8["p95"] * 1e3},
    )
