"""Prints the median seconds of llmcore and gguf-py for each type that both decode. Arguments: TURNS PATTERN.

F32 has no case: gguf-py returns its input.
"""

import json
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import gguf
import llmcore
import numpy as np

BLOCKS = Path(__file__).resolve().parents[2] / "tests" / "fixtures" / "quant" / "blocks.gguf"
#: The later rows of the file have subnormal and huge scales, which would slow NumPy down.
ORDINARY_ROWS = 4
SIDE = 4096


def seconds(decode: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    decode(*arguments)
    return time.perf_counter() - start


def main() -> None:
    turns, pattern = int(sys.argv[1]), sys.argv[2]
    file, results = llmcore.open(BLOCKS), {}
    kinds = {kind.name.lower(): kind for kind in gguf.GGMLQuantizationType}
    for name in file:
        kind, case = kinds.get(name.lower()), f"{name}/dequantize"
        if kind is None or name == "f32" or not re.search(pattern, case):
            continue
        shape = gguf.quant_shape_to_byte_shape((SIDE, SIDE), kind)
        blocks = np.resize(file.blocks(name)[:ORDINARY_ROWS], shape)
        try:
            expected = gguf.dequantize(blocks, kind)
        except NotImplementedError:
            continue
        if llmcore.dequantize(blocks, kind).tobytes() != expected.tobytes():
            sys.exit(f"The bits of {name} differ")
        sides = (llmcore.dequantize, gguf.dequantize)
        times = [[seconds(decode, blocks, kind) for decode in sides] for _ in range(turns)]
        results[case] = [median(side) for side in zip(*times, strict=True)]
    print(json.dumps(results))


if __name__ == "__main__":
    main()
