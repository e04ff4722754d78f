"""SmolLM2 by `llmcore quantize` and by llama-quantize: the time on one thread, and the KL divergence.

Both encode the same matrices, and leave in BF16 those whose rows do not fit. The texts for the importances
and for the verdict are different parts of Python's language reference.
"""

import json
import re
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics

from harness import smollm2
from harness.context import ROOT, CompareError, Context, call, cmake_build, note
from harness.measurement import Measurement, Timing
from harness.peers import LLAMA_CPP

FORMATS = ("q4_0", "q5_0", "iq4_nl", "q3_K", "q4_K")
CHARACTERS = 20_000


def seconds_of(*command: str | Path) -> float:
    start = time.perf_counter()
    call(*command)
    return time.perf_counter() - start


class Contest:
    def __init__(self, context: Context, folder: Path) -> None:
        self.llmcore = context.build / "llmcore"
        programs = LLAMA_CPP.build(context.peers, "llama-quantize", "llama-imatrix") / "bin"
        self.peer = programs / "llama-quantize"
        self.model = smollm2.model(context.peers, self.peer)
        self.ours, self.theirs = folder / "ours.gguf", folder / "theirs.gguf"
        self.text, self.importances = folder / "text.txt", folder / "importances.gguf"
        self.text.write_text(topics["specialnames"][:CHARACTERS], encoding="utf-8")
        calibration = folder / "calibration.txt"
        calibration.write_text(topics["compound"][:CHARACTERS], encoding="utf-8")
        call(programs / "llama-imatrix", "-m", self.model, "-f", calibration, "-o", self.importances)

    def types(self, model: Path) -> dict[str, str]:
        tensors = json.loads(call(self.llmcore, "info", "--json", model))["tensors"]
        return {tensor["name"]: tensor["type"] for tensor in tensors if len(tensor["shape"]) > 1}

    def divergence(self, model: Path) -> tuple[float, float]:
        options = ("--reference", self.model, "--text", self.text, "--json")
        verdict = json.loads(call(self.llmcore, "perplexity", model, *options))
        return verdict["kl"], verdict["kl_error"]

    def measure(self, case: str, name: str, weighted: bool) -> Measurement:
        note(f"Running {case}")
        weights = ("--imatrix", str(self.importances)) if weighted else ()
        options = ("--format", name, "--fallback", "bf16", "--threads", "1", *weights)
        seconds = seconds_of(self.llmcore, "quantize", self.model, *options, "-o", self.ours)
        types = self.types(self.ours)
        alike = ["--token-embedding-type", types["token_embd.weight"]]
        for tensor, kind in types.items():
            alike += ["--tensor-type", f"^{re.escape(tensor)}$={kind}"]
        peer_seconds = seconds_of(self.peer, *weights, *alike, self.model, self.theirs, name, "1")
        if self.types(self.theirs) != types:
            raise CompareError(f"llama-quantize chose other types for {case}")
        (kl, kl_error), (peer_kl, _) = self.divergence(self.ours), self.divergence(self.theirs)
        peers = {"llama-quantize": Timing(peer_seconds, peer_kl)}
        return Measurement(case, Timing(seconds, kl), peers, {"kl_ratio": kl / peer_kl, "kl_error": kl_error})


def run(context: Context) -> Iterator[Measurement]:
    if context.rebuild:
        cmake_build(ROOT, context.build, "llmcore_cli")
    with tempfile.TemporaryDirectory() as folder:
        contest = Contest(context, Path(folder))
        for name in FORMATS:
            for kind in ("plain", "importances"):
                if re.search(context.pattern or "", f"{name}/{kind}"):
                    yield contest.measure(f"{name}/{kind}", name, kind == "importances")
