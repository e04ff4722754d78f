"""The folders and settings of one run, and the ways to start its programs."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.measurement import Measurement, Timing

ROOT = Path(__file__).resolve().parents[2]
GOOGLE_BENCHMARK_NUMBERS = {
    "family_index",
    "per_family_instance_index",
    "repetitions",
    "repetition_index",
    "threads",
    "iterations",
    "real_time",
    "cpu_time",
}


class CompareError(Exception):
    """A step failed. The message says which, and why."""


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def call(*command: str | Path) -> str:
    """Runs a command, and returns its output or raises CompareError with the end of it."""
    words = [str(word) for word in command]
    try:
        done = subprocess.run(words, capture_output=True, text=True, check=False)
    except OSError as error:
        raise CompareError(f"cannot run {words[0]}: {error.strerror}") from error
    if done.returncode != 0:
        raise CompareError(f"{' '.join(words)} failed:\n{(done.stdout + done.stderr)[-3000:]}")
    return done.stdout


def cmake_build(source: Path, folder: Path, target: str, *options: str) -> None:
    if options or not (folder / "CMakeCache.txt").exists():
        call("cmake", "-S", source, "-B", folder, "-DCMAKE_BUILD_TYPE=Release", *options)
    call("cmake", "--build", folder, "--target", target, "--parallel", str(os.cpu_count()))


@dataclass(frozen=True)
class Context:
    build: Path
    peers: Path
    quick: bool
    backend: str | None
    #: A regular expression that selects cases.
    pattern: str | None
    #: Whether the programs are brought up to date first.
    rebuild: bool

    def program(self, name: str) -> Path:
        """The benchmark program bench_NAME."""
        if self.rebuild:
            note(f"Building bench_{name}")
            cmake_build(ROOT, self.build, f"bench_{name}")
        return self.build / "bench" / f"bench_{name}"

    def run_contests(self, name: str, *arguments: str) -> list[Measurement]:
        """Runs a program whose cases are contests (support/contest.hpp)."""
        flags = [f"--peers={self.peers}", "--benchmark_format=json", *arguments]
        if self.quick:
            flags.append("--quick")
        if self.backend:
            flags.append(f"--backend={self.backend}")
        if self.pattern:
            flags.append(f"--benchmark_filter={self.pattern}")
        program = self.program(name)
        note(f"Running bench_{name}")
        output = call(program, *flags)
        if not output.strip():
            return []
        return [_measurement(entry) for entry in json.loads(output)["benchmarks"]]


def _measurement(entry: dict[str, Any]) -> Measurement:
    counters = {
        key: value
        for key, value in entry.items()
        if isinstance(value, float) and key not in GOOGLE_BENCHMARK_NUMBERS
    }
    names = [key.removesuffix("/ratio") for key in counters if key.endswith("/ratio")]
    return Measurement(
        case=entry["name"].split("/iterations:")[0],
        llmcore=Timing(entry["real_time"] * 1e-6, counters.pop("error", None)),
        peers={n: Timing(counters[f"{n}/seconds"], counters.get(f"{n}/error")) for n in names},
        figures={k: v for k, v in counters.items() if k.rpartition("/")[0] not in names},
    )
