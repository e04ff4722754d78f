"""Races `llmcore score` against ONNX Runtime on one model, and prints a line of JSON for each file of calls.

llmcore is timed from outside, pipes and JSON included; ONNX Runtime only inside its own calls. Errors are
the largest difference from ONNX Runtime in F32, in nats a text.
"""

import argparse
import json
import random
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from onnx_peer import ModelFile, OnnxScorer

Call = tuple[str, list[str]]
Score = Callable[[str, Sequence[str]], tuple[list[float], float]]

CALLS_PER_TURN = 10
TYPING_STEP = 16


class Llmcore:
    """A running `llmcore score --batch -`."""

    def __init__(self, stack: ExitStack, command: Sequence[str]) -> None:
        pipe = subprocess.PIPE
        self.process = stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe))

    def score(self, context: str, texts: Sequence[str]) -> tuple[list[float], float]:
        assert self.process.stdin and self.process.stdout
        request = json.dumps({"context": context, "texts": texts}, ensure_ascii=False).encode() + b"\n"
        start = time.perf_counter()
        self.process.stdin.write(request)
        self.process.stdin.flush()
        reply = self.process.stdout.readline()
        seconds = time.perf_counter() - start
        return json.loads(reply)["scores"], seconds

    def peak_bytes(self) -> int | None:
        """The most memory that it has held, on Linux."""
        status = Path(f"/proc/{self.process.pid}/status")
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 if status.exists() else None


@dataclass
class Lane:
    score: Score
    seconds: list[float] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)

    def run(self, calls: Sequence[Call]) -> None:
        for call in calls:
            scores, seconds = self.score(*call)
            self.scores += scores
            self.seconds.append(seconds)

    def summary(self, reference: "Lane") -> dict[str, float]:
        return {
            "seconds": statistics.median(self.seconds),
            "p95": statistics.quantiles(self.seconds, n=20)[-1],
            "error": max(abs(a - b) for a, b in zip(self.scores, reference.scores, strict=True)),
        }


def trimmed_for_typing(model: ModelFile, score: Score) -> Score:
    """Gives a peer the context that `--typing` keeps. Were they to differ, the errors would show it."""

    def trimmed(context: str, texts: Sequence[str]) -> tuple[list[float], float]:
        room = model.config["context"] - max(map(len, texts)) - 1
        excess = max(0, len(context) - min(room, model.config.get("context_chars", room)))
        return score(context[-(-excess // TYPING_STEP) * TYPING_STEP :], texts)

    return trimmed


def respelled(calls: Sequence[Call], model: ModelFile, seed: int) -> list[Call]:
    """The same trees in other characters, all known to the model, so that no round repeats a question."""
    characters = sorted({c for context, texts in calls for c in context + "".join(texts)})
    others = random.Random(seed).sample(model.tokens[3:], len(characters))
    table = str.maketrans(dict(zip(characters, others, strict=True)))
    return [(context.translate(table), [text.translate(table) for text in texts]) for context, texts in calls]


def turns(path: Path, model: ModelFile, rounds: int) -> Iterator[list[Call]]:
    """One call to warm up with, and then the rounds, a few calls at a time."""
    lines = map(json.loads, path.read_text(encoding="utf-8").splitlines())
    calls = [(line["context"], line["texts"]) for line in lines]
    yield respelled(calls, model, -1)[-1:]
    for seed in range(rounds):
        fresh = respelled(calls, model, seed + 2)
        yield from (fresh[start : start + CALLS_PER_TURN] for start in range(0, len(fresh), CALLS_PER_TURN))


def race(command: list[str], model: ModelFile, peers: dict[str, Score], path: Path, rounds: int) -> str:
    if path.stem == "typing":
        command = [*command, "--typing"]
        peers = {name: trimmed_for_typing(model, score) for name, score in peers.items()}
    with ExitStack() as stack:
        ours = {name: Llmcore(stack, [*command, "--precision", name]) for name in ("high", "fast")}
        lanes = {name: Lane(score) for name, score in ({n: o.score for n, o in ours.items()} | peers).items()}
        schedule = turns(path, model, rounds)
        warm_up = next(schedule)
        for lane in lanes.values():
            lane.score(*warm_up[0])
        for calls in schedule:
            for lane in lanes.values():
                lane.run(calls)
        peak = ours["high"].peak_bytes()
    results = {name: lane.summary(lanes["f32"]) for name, lane in lanes.items()}
    return json.dumps({"calls": path.stem, "lanes": results, "peak_bytes": peak})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llmcore", help="the program")
    parser.add_argument("model", type=Path)
    parser.add_argument("calls", type=Path, nargs="*", help="files with a context and texts on each line")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--backend", default="cpu")
    arguments = parser.parse_args()

    model = ModelFile.open(arguments.model)
    peers: dict[str, Score] = {mode: OnnxScorer(model, mode).score for mode in ("f32", "u8", "s8")}
    command = [arguments.llmcore, "score", "--model", str(model.path), "--backend", arguments.backend]
    command += ["--threads", "1", "--batch", "-", "--json"]
    for path in arguments.calls:
        print(race(command, model, peers, path, arguments.rounds), flush=True)


if __name__ == "__main__":
    main()
