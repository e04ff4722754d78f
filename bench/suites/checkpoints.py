"""Weights of several tensors beside llmcore's own block formats, and their decoding beside the makers'."""

import json

from harness.context import ROOT, Context, call, note
from harness.measurement import Measurement, Timing

PACKAGES = "torch, transformers, bitsandbytes and compressed-tensors"


def run(context: Context) -> list[Measurement]:
    measured = context.run_contests("checkpoints")
    decodings = [each for each in measured if each.case.endswith("/decode")]
    # Installing torch takes gigabytes, so that is left to the user.
    python = context.peers / "makers" / "bin" / "python"
    if decodings and not python.exists():
        note(f"The makers are left out: {python} is no Python with {PACKAGES}.")
    elif decodings:
        seconds = json.loads(call(python, ROOT / "bench" / "checkpoints" / "makers.py"))
        for each in decodings:
            if each.case in seconds:
                each.peers["maker"] = Timing(seconds[each.case])
    return measured
