"""llama-bench with the plug-in, beside the same build without it and ik_llama.cpp, on models of about 1B.

Each peer runs with and without its repacking, and the faster counts. A quick run times prompts on a quarter
of the layers, which are all alike. llama-bench gives no results to check: tests/ggml does that.
"""

import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from harness.context import ROOT, CompareError, Context, call, note
from harness.measurement import Headline, Measurement, Timing
from harness.peers import IK, LLAMA_CPP
from harness.random_models import MODELS, model_file

THREADS, PROMPT, DEPTH = 2, 512, 4096
TESTS = ("prompt", "generate", f"generate-{DEPTH}")
HEADLINES = tuple(Headline(test, rf"\w+/{test}", (peer,)) for peer in ("llama.cpp", "ik") for test in TESTS)


@dataclass(frozen=True)
class Entrant:
    name: str
    program: Path
    options: tuple[str, ...] = ()
    form: str = ""
    plugin: Path | None = None

    def seconds_per_token(self, model: Path, test: str, tokens: int) -> float:
        lengths = ["-p", str(PROMPT), "-n", "0"] if test == "prompt" else ["-p", "0", "-n", str(tokens)]
        if test == TESTS[-1] and self.name == "ik":
            lengths = ["-p", "0", "-n", "0", "-gp", f"{DEPTH},{tokens}"]
        elif test == TESTS[-1]:
            lengths += ["-d", str(DEPTH)]
        command = [str(self.program), "-m", str(model), "-t", str(THREADS), "-r", "1", "-o", "json"]
        environment = {key: value for key, value in os.environ.items() if key != "GGML_BACKEND_PATH"}
        if self.plugin:
            environment["GGML_BACKEND_PATH"] = str(self.plugin)
        command += [*lengths, *self.options]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        if done.returncode != 0 or (self.plugin and "llmcore: took over" not in done.stderr):
            raise CompareError(f"{' '.join(command)} failed:\n{done.stderr[-3000:]}")
        # ik_llama.cpp prints notes among its results.
        [rate] = re.findall(r'"avg_ts": ([^,\s]+)', done.stdout)
        return 1 / float(rate)


def set_up(context: Context) -> list[Entrant]:
    build = LLAMA_CPP.build(context.peers, "llama-bench")
    plugin = context.build / "bench" / "plugin.so"
    if context.rebuild:
        note("Building the plug-in")
        built = call(ROOT / "tools" / "ggml" / "build", LLAMA_CPP.source(context.peers), build)
        plugin.parent.mkdir(parents=True, exist_ok=True)
        plugin.unlink(missing_ok=True)
        plugin.symlink_to(built.splitlines()[-1])
    benches = {"llama.cpp": (build / "bin" / "llama-bench", "--repack")}
    try:
        benches["ik"] = (IK.build(context.peers, "llama-bench") / "bin" / "llama-bench", "-rtr")
    except CompareError as error:
        note(f"ik is left out: {error}")
    return [Entrant("llmcore", benches["llama.cpp"][0], plugin=plugin)] + [
        Entrant(peer, program, (option, setting), form)
        for peer, (program, option) in benches.items()
        for form, setting in (("plain", "0"), ("repacked", "1"))
    ]


def race(context: Context, entrants: list[Entrant], name: str, test: str) -> Measurement:
    model = model_file(context, name, quarter=context.quick and test == "prompt")
    note(f"Running {name}/{test}")
    ours, *peers = entrants
    times: dict[Entrant, list[float]] = defaultdict(list)
    tokens = 24 if context.quick else 64
    for _ in range(1 if context.quick or test == TESTS[-1] else 3):
        times[ours].append(ours.seconds_per_token(model, test, tokens))
        for peer in list(peers):
            try:
                times[peer].append(peer.seconds_per_token(model, test, tokens))
            except CompareError as error:
                note(f"{peer.name} is left out: {error}")
                peers = [other for other in peers if other.name != peer.name]
    seconds = median(times[ours])
    figures = {"tokens_per_s": 1 / seconds} | {
        f"{p.name}_{p.form}": median(times[p]) / seconds for p in peers
    }
    fastest = {p.name: Timing(min(median(times[q]) for q in peers if q.name == p.name)) for p in peers}
    return Measurement(f"{name}/{test}", Timing(seconds), fastest, figures)


def run(context: Context) -> Iterator[Measurement]:
    entrants = set_up(context)
    for name in MODELS:
        for test in TESTS[:-1] if context.quick else TESTS:
            if re.search(context.pattern or "", f"{name}/{test}"):
                yield race(context, entrants, name, test)
