"""Quantizes SmolLM2 with its makers' packages, and checks `llmcore score` on their folders. Run on request.

The packages compute in F32. Fails unless each token's log-probability agrees within 0.002 nats at `exact`,
and within 0.05 at `high`.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from compressed_tensors import ModelCompressor
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
from compressed_tensors.quantization.utils import calculate_qparams
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

TOLERANCES = {"exact": 0.002, "high": 0.05}
# Melville, in the public domain.
TEXT = (
    "Call me Ishmael. Some years ago, never mind how long precisely, having little or no money in my purse, "
    "and nothing particular to interest me on shore, I thought I would sail about a little and see the "
    "watery part of the world."
)


def with_bitsandbytes(source: Path, folder: Path) -> torch.nn.Module:
    config = BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=torch.float32,
    )
    model = AutoModelForCausalLM.from_pretrained(
        source, dtype=torch.float32, quantization_config=config, device_map="cpu"
    )
    model.save_pretrained(folder)
    # Its kernel for inference on AVX-512 would repack the weights and compute in BF16.
    for module in model.modules():
        module.support_avx512bf16_for_cpu = False
    return model


def with_compressed_tensors(source: Path, folder: Path, **weights: object) -> torch.nn.Module:
    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    group = {"targets": ["Linear"], "weights": weights}
    apply_quantization_config(model, QuantizationConfig(config_groups={"all": group}, ignore=["lm_head"]))
    for module in model.modules():
        if scheme := getattr(module, "quantization_scheme", None):
            groups = module.weight.reshape(*module.weight_scale.shape, -1)
            scale, zero = calculate_qparams(groups.amin(-1), groups.amax(-1), scheme.weights)
            module.weight_scale.copy_(scale)
            if hasattr(module, "weight_zero_point"):
                module.weight_zero_point.copy_(zero)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder, max_shard_size="64MB")
    compressor.update_config(str(folder))
    return model


MAKERS = {
    "bitsandbytes, nested NF4": with_bitsandbytes,
    "compressed-tensors, 4 bits with zeros": lambda source, folder: with_compressed_tensors(
        source, folder, num_bits=4, symmetric=False, strategy="group", group_size=64
    ),
    "compressed-tensors, FP8": lambda source, folder: with_compressed_tensors(
        source, folder, num_bits=8, type="float", strategy="channel"
    ),
}


def our_terms(llmcore: Path, folder: Path, ids: list[int], precision: str) -> torch.Tensor:
    options = ("--batch", "-", "--json", "--per-character", "--precision", precision)
    request = json.dumps({"context_ids": ids[:1], "ids": [ids[1:]]})
    command = [llmcore, "score", "--model", folder, *options]
    done = subprocess.run(command, input=request, stdout=subprocess.PIPE, text=True, check=True)
    return torch.tensor(json.loads(done.stdout)["log_probabilities"][0], dtype=torch.float64)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llmcore", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    arguments = parser.parse_args()
    files = ["config.json", "model.safetensors", "tokenizer.json"]
    source = Path(snapshot_download(arguments.model, allow_patterns=files))
    ids = Tokenizer.from_file(str(source / "tokenizer.json")).encode(TEXT).ids
    passed = True
    for name, quantize in MAKERS.items():
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            logits = quantize(source, Path(folder)).eval()(torch.tensor([ids])).logits[0]
            shutil.copy(source / "tokenizer.json", folder)
            expected = logits.double().log_softmax(-1)[range(len(ids) - 1), ids[1:]]
            print(f"{name}: {-expected.mean():.4f} nats a token over {len(expected)}")
            for precision, tolerance in TOLERANCES.items():
                worst = (our_terms(arguments.llmcore, Path(folder), ids, precision) - expected).abs().max()
                print(f"  {precision}: differs by at most {worst:.2g}", flush=True)
                passed = passed and bool(worst <= tolerance)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
