"""Checks `llmcore perplexity` against `transformers` on a Hugging Face folder. Run on request.

Usage: check_perplexity.py LLMCORE FOLDER TEXT_FILE. Fails unless they agree within 0.1%.
"""

import json
import math
import subprocess
import sys
from pathlib import Path

import torch
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM

WINDOW = 512


def main() -> int:
    llmcore, folder, text = sys.argv[1:]
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    tokenizer.encode_special_tokens = True
    ids = tokenizer.encode(Path(text).read_bytes().decode("utf-8-sig")).ids
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    total, tokens = 0.0, 0
    with torch.inference_mode():
        for window in torch.tensor(ids).split(WINDOW):
            logits = model(window[None]).logits[0, :-1]
            total += torch.nn.functional.cross_entropy(logits, window[1:], reduction="sum").item()
            tokens += len(window) - 1
    expected = math.exp(total / tokens)
    print(f"transformers: {expected:.5f} over {tokens} tokens")
    agrees = True
    for precision in ("exact", "high"):
        command = [llmcore, "perplexity", folder, "--text", text, "--precision", precision, "--json"]
        result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        error = result["perplexity"] / expected - 1
        print(f"llmcore at {precision}: {result['perplexity']:.5f} over {result['tokens']} ({error:+.5%})")
        agrees &= abs(error) < 0.001 and result["tokens"] == tokens
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
