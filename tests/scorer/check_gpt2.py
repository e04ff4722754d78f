"""Checks `llmcore convert`, `score` and `generate` against `transformers` on a real GPT-2. Run on request.

Fails unless F32 weights agree within 0.002 nats a token, texts of 16 tokens lose at most 0.8 nats to int8
weights and 0.01 to the default precision, greedy decoding agrees, and drafts change no token.
"""

import argparse
import json
import math
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer, GPT2LMHeadModel

TOLERANCE = 0.002
TEXT_TOKENS = 16
WEIGHTS_TOLERANCE = 0.8
PRECISION_TOLERANCE = 0.01
NEW_TOKENS = 64

# Public-domain openings: Austen, Lincoln, Melville, Carroll, and the Declaration of Independence.
TEXTS = (
    "It is a truth universally acknowledged, that a single man in possession of a good fortune, must be in "
    "want of a wife. However little known the feelings or views of such a man may be on his first entering "
    "a neighbourhood, this truth is so well fixed in the minds of the surrounding families, that he is "
    "considered as the rightful property of some one or other of their daughters.",
    "Four score and seven years ago our fathers brought forth on this continent, a new nation, conceived in "
    "Liberty, and dedicated to the proposition that all men are created equal. Now we are engaged in a "
    "great civil war, testing whether that nation, or any nation so conceived and so dedicated, can long "
    "endure. We are met on a great battle-field of that war. We have come to dedicate a portion of that "
    "field, as a final resting place for those who here gave their lives that that nation might live. It is "
    "altogether fitting and proper that we should do this. But, in a larger sense, we can not dedicate, we "
    "can not consecrate, we can not hallow this ground.",
    "Call me Ishmael. Some years ago, never mind how long precisely, having little or no money in my purse, "
    "and nothing particular to interest me on shore, I thought I would sail about a little and see the "
    "watery part of the world. It is a way I have of driving off the spleen and regulating the circulation.",
    "Alice was beginning to get very tired of sitting by her sister on the bank, and of having nothing to "
    "do: once or twice she had peeped into the book her sister was reading, but it had no pictures or "
    "conversations in it, and what is the use of a book, thought Alice, without pictures or conversations?",
    "When in the Course of human events, it becomes necessary for one people to dissolve the political "
    "bands which have connected them with another, and to assume among the powers of the earth, the "
    "separate and equal station to which the Laws of Nature and of Nature's God entitle them, a decent "
    "respect to the opinions of mankind requires that they should declare the causes which impel them to "
    "the separation.",
)
PROMPT_TOKENS = 16


def run(*command: str | Path, text: str = "") -> subprocess.CompletedProcess[str]:
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(done.stderr)
    return done


def reference_terms(model: GPT2LMHeadModel, ids: list[int]) -> list[float]:
    rows = torch.log_softmax(model(torch.tensor([ids])).logits[0].double(), -1)
    return [float(rows[i, token]) for i, token in enumerate(ids[1:])]


def our_terms(llmcore: Path, model: Path, sequences: list[list[int]], precision: str) -> list[float]:
    lines = "\n".join(json.dumps({"context_ids": ids[:1], "ids": [ids[1:]]}) for ids in sequences)
    options = ("--batch", "-", "--json", "--per-character", "--precision", precision)
    replies = run(llmcore, "score", "--model", model, *options, text=lines).stdout.splitlines()
    return [term for reply in replies for term in json.loads(reply)["log_probabilities"][0]]


def perplexity(terms: list[float]) -> float:
    return math.exp(-sum(terms) / len(terms))


def generate(llmcore: Path, model: Path, prompt: list[int], *options: str) -> tuple[list[int], int, float]:
    """The new ids, the passes, and the seconds without loading, on one thread."""
    arguments = ("--ids", json.dumps(prompt), "-n", str(NEW_TOKENS), "--threads", "1", *options)
    done = run(llmcore, "generate", "--model", model, *arguments)
    passes, seconds = re.findall(r"(\d+) passes, ([\d.]+) s", done.stderr)[0]
    return json.loads(done.stdout), int(passes), float(seconds)


def check_scores(
    llmcore: Path, models: dict[str, Path], sequences: list[list[int]], expected: list[float]
) -> bool:
    print(f"transformers: perplexity {perplexity(expected):.3f} over {len(expected)} tokens")
    passed = True
    for weights, precision in (
        ("f32", "exact"),
        ("f32", "high"),
        ("f16", "high"),
        ("int8", "high"),
        ("int8", "fast"),
    ):
        terms = our_terms(llmcore, models[weights], sequences, precision)
        worst = max(abs(a - b) for a, b in zip(terms, expected, strict=True))
        change = perplexity(terms) / perplexity(expected) - 1
        print(
            f"{weights}, {precision}: worst {worst:.2g} nats a token, "
            f"perplexity {perplexity(terms):.3f} ({change:+.2%})"
        )
        passed &= weights != "f32" or worst <= TOLERANCE
    return passed


def check_short_texts(llmcore: Path, models: dict[str, Path], sequences: list[list[int]]) -> bool:
    starts = ((ids, start) for ids in sequences for start in range(0, len(ids) - TEXT_TOKENS, 8))
    texts = [ids[start : start + TEXT_TOKENS + 1] for ids, start in starts]

    def scores(weights: str, precision: str) -> list[float]:
        terms = our_terms(llmcore, models[weights], texts, precision)
        return [sum(terms[i : i + TEXT_TOKENS]) for i in range(0, len(terms), TEXT_TOKENS)]

    exact = scores("int8", "exact")
    by_weights, by_precision = (
        max(abs(a - b) for a, b in zip(exact, other, strict=True))
        for other in (scores("f32", "exact"), scores("int8", "high"))
    )
    print(f"worst of {len(texts)} short texts: {by_weights:.2g} nats by int8, {by_precision:.2g} by high")
    return by_weights <= WEIGHTS_TOLERANCE and by_precision <= PRECISION_TOLERANCE


def check_greedy(llmcore: Path, model: Path, reference: GPT2LMHeadModel, prompt: list[int]) -> bool:
    ids = generate(llmcore, model, prompt)[0]
    logits = reference(torch.tensor([prompt + ids[:-1]])).logits[0, len(prompt) - 1 :]
    same = bool(logits.argmax(-1).tolist() == ids)
    print(f"greedy decoding {'agrees with' if same else 'DIFFERS from'} transformers over {len(ids)} tokens")
    return same


def check_drafts(llmcore: Path, model: Path, prompts: list[list[int]]) -> bool:
    passed = True
    for prompt in prompts:
        ids, plain_passes, plain_seconds = generate(llmcore, model, prompt)
        drafted_ids, passes, seconds = generate(llmcore, model, prompt, "--draft")
        passed &= ids == drafted_ids
        print(
            f"int8, --draft: {'same' if ids == drafted_ids else 'DIFFERENT'} tokens, "
            f"{len(set(ids))} distinct, {passes} passes for {plain_passes}, "
            f"{seconds:.3f} s for {plain_seconds:.3f}: {plain_seconds / seconds:.2f}x"
        )
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llmcore", type=Path, help="the program")
    parser.add_argument(
        "--checkpoint", default="distilbert/distilgpt2", help="a name on the hub, or a folder"
    )
    arguments = parser.parse_args()
    llmcore, folder = arguments.llmcore.resolve(), arguments.checkpoint
    if not Path(folder).is_dir():
        files = ["config.json", "model.safetensors", "tokenizer*", "vocab.json", "merges.txt"]
        folder = snapshot_download(folder, allow_patterns=files)

    torch.set_grad_enabled(False)
    reference = GPT2LMHeadModel.from_pretrained(folder).eval()
    tokenizer = AutoTokenizer.from_pretrained(folder)
    sequences = [tokenizer.encode(text) for text in TEXTS]
    expected = [term for ids in sequences for term in reference_terms(reference, ids)]
    prompts = [ids[:PROMPT_TOKENS] for ids in sequences]
    with tempfile.TemporaryDirectory() as temporary:
        models = {weights: Path(temporary) / weights for weights in ("f32", "f16", "int8")}
        for weights, path in models.items():
            run(llmcore, "convert", folder, "-o", path, "--weights", weights)
        results = [
            check_scores(llmcore, models, sequences, expected),
            check_short_texts(llmcore, models, sequences),
            check_greedy(llmcore, models["f32"], reference, prompts[0]),
            check_drafts(llmcore, models["int8"], prompts),
        ]
    print("passed" if all(results) else "FAILED")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
