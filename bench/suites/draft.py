"""Drafting from a table, loading one and building one, beside the plain method; and `generate --draft`.

That is timed on SmolLM2's sampled replies to draft/prompts.jsonl (model-written), from the prompt's first
pass to the last token, beside the same command without drafts. Replies that loop would flatter it, and are
left out.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

from harness import smollm2
from harness.context import ROOT, CompareError, Context, call, cmake_build, note
from harness.measurement import Headline, Measurement, Timing

#: What the model's chat template makes of one message.
CHAT = (
    "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face<|im_end|>\n"
    "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
)
HEADLINES = (
    Headline("Generating with drafts", r"\w+/(reply|edit)", ("no-draft",)),
    Headline("Editing with drafts", r"\w+/edit", ("no-draft",)),
)


def run(context: Context) -> Iterator[Measurement]:
    yield from context.run_contests("draft")
    lines = (ROOT / "bench" / "draft" / "prompts.jsonl").read_text().splitlines()
    prompts = [p for p in map(json.loads, lines) if re.search(context.pattern or "", p["case"])]
    if not prompts:
        return
    try:
        model = smollm2.download(context.peers)
    except CompareError as error:
        note(f"Generating is left out: {error}")
        return
    if context.rebuild:
        cmake_build(ROOT, context.build, "llmcore_cli")
    note(f"Generating replies to {len(prompts)} prompts")
    measured = [m for p in prompts if (m := race(context, model, p["case"], p["prompt"]))]
    note(f"{len(prompts) - len(measured)} of {len(prompts)} replies loop, and are left out")
    for measurement in measured:
        measurement.figures["looping_replies"] = len(prompts) - len(measured)
    yield from measured


def loops(ids: list[int]) -> bool:
    """Whether over a quarter of its runs of 8 tokens came earlier in the same reply."""
    runs = [tuple(ids[i : i + 8]) for i in range(len(ids) - 7)]
    return len(set(runs)) < 0.75 * len(runs)


def race(context: Context, model: Path, case: str, prompt: str) -> Measurement | None:
    def generate(*options: str) -> Any:  # noqa: ANN401
        command = (context.build / "llmcore", "generate", "--model", model, "--prompt", CHAT.format(prompt))
        settings = ("--special", "-n", "128", "--temperature", "0.7", "--seed", "1", "--threads", "2")
        backend = context.backend or "cpu"
        return json.loads(call(*command, *settings, "--backend", backend, "--json", *options))

    plain, drafted = [], []
    for _ in range(1 if context.quick else 3):
        plain.append(generate())
        if loops(plain[-1]["ids"]):
            return None
        drafted.append(generate("--draft"))
        if drafted[-1]["ids"] != plain[-1]["ids"] and (context.backend or "cpu").startswith("cpu"):
            raise CompareError(f"drafts changed the reply to {case}")

    def per_token(replies: list[Any]) -> Timing:
        return Timing(median(reply["seconds"] / max(len(reply["ids"]), 1) for reply in replies))

    tokens, passes, guesses = len(drafted[0]["ids"]), drafted[0]["passes"], drafted[0]["drafted"]
    figures = {"tokens": tokens, "tokens_per_pass": tokens / passes, "rows_per_pass": 1 + guesses / passes}
    return Measurement(case, per_token(drafted), {"no-draft": per_token(plain)}, figures)
