"""Prints, as JSON, the seconds that the makers' packages take to decode 4096 x 4096 to F32 on one thread."""

import json
import statistics
import timeit
from collections.abc import Callable

import bitsandbytes.functional as bnb
import torch
from compressed_tensors.compressors.pack_quantized.base import PackedQuantizationCompressor
from compressed_tensors.quantization import preset_name_to_scheme
from transformers.integrations.finegrained_fp8 import Fp8Dequantize

SIDE = 4096


def nf4(nested: bool) -> Callable[[], object]:
    # Quantizing is slow, so a few rows are repeated.
    codes, state = bnb.quantize_4bit(torch.randn(64, SIDE), quant_type="nf4", compress_statistics=nested)
    codes, state.absmax, state.shape = codes.repeat(64, 1), state.absmax.repeat(64), torch.Size((SIDE, SIDE))
    if nested:
        state.state2.absmax = state.state2.absmax.repeat(64)
    return lambda: bnb.dequantize_4bit(codes, state)


def packed_integers() -> Callable[[], object]:
    scheme = preset_name_to_scheme("W4A16_ASYM", ["Linear"])
    tensors = {
        "weight_packed": torch.randint(2**31 - 1, (SIDE, SIDE // 8), dtype=torch.int32),
        "weight_zero_point": torch.randint(2**31 - 1, (SIDE // 8, SIDE // 128), dtype=torch.int32),
        "weight_scale": torch.rand(SIDE, SIDE // 128),
        "weight_shape": torch.tensor([SIDE, SIDE]),
    }
    return lambda: PackedQuantizationCompressor.decompress(tensors, scheme)


def fp8() -> Callable[[], object]:
    codes = (110 * torch.randn(SIDE, SIDE)).clamp(-448, 448).to(torch.float8_e4m3fn)
    scales = torch.rand(SIDE // 128, SIDE // 128)
    return lambda: Fp8Dequantize(None)._dequantize_one(codes, scales, torch.float32)


if __name__ == "__main__":
    torch.set_num_threads(1)
    decoders = {"nf4": nf4(False), "nf4-nested": nf4(True), "ct-int4": packed_integers(), "fp8": fp8()}
    times = {name: timeit.repeat(decode, number=1, repeat=5) for name, decode in decoders.items()}
    print(json.dumps({f"{name}/decode": statistics.median(some) for name, some in times.items()}))
