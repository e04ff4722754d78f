"""The Python package's `dequantize` beside gguf-py's, each returning a new array."""

import json

from harness.context import ROOT, Context, call, note
from harness.measurement import Measurement, Timing
from harness.peers import python_with


def run(context: Context) -> list[Measurement]:
    python = python_with(context.peers, "gguf", "gguf")
    if context.rebuild:
        note("Building the Python package")
        folder = f"--config-settings=build-dir={context.build / 'python'}"
        call(python, "-m", "pip", "install", folder, ROOT / "tools" / "python")
    script = ROOT / "bench" / "python" / "dequantize.py"
    seconds = json.loads(call(python, script, "3" if context.quick else "9", context.pattern or ""))
    return [
        Measurement(case, Timing(own), {"gguf-py": Timing(peer)}) for case, (own, peer) in seconds.items()
    ]
