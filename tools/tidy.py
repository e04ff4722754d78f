"""Runs clang-tidy once on each source that a build folder compiles, and on those that are built apart."""

import json
import os
import re
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nanobind

ROOT = Path(__file__).resolve().parents[1]
#: Flags for warnings and precompiled headers, which belong to a compiler that need not be Clang.
COMPILER_FLAG = re.compile(r" -W\S+| -Xclang \S+| -include (\S+|\"[^\"]*)cmake_pch\S+")


def built_apart() -> list[Path]:
    """The consumer's programs, the fuzzer and the Python module, except where they need ggml's headers."""
    patterns = ("tests/consumer/*.cpp", "tests/fuzz/fuzzer.cpp", "tools/python/*.cpp")
    sources = [source for pattern in patterns for source in ROOT.glob(pattern)]
    return [source for source in sources if "<ggml.h>" not in source.read_text()]


def write_database(build: Path) -> tuple[Path, list[str]]:
    """Keeps a source's last command only: a kernel has one for each instruction set."""
    python = ["-isystem", nanobind.include_dir(), "-isystem", sysconfig.get_path("include")]
    plain = ["c++", "-std=c++20", "-Iinclude", "-Isrc", *python, "-c"]
    commands = {
        str(source): {"file": str(source), "directory": str(ROOT), "arguments": [*plain, str(source)]}
        for source in built_apart()
    }
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"]).resolve()
        is_ours = source.parent.name == "Unity" if build in source.parents else ROOT in source.parents
        if is_ours:
            commands[entry["file"]] = {**entry, "command": COMPILER_FLAG.sub("", entry["command"])}
    folder = build / "tidy"
    folder.mkdir(exist_ok=True)
    (folder / "compile_commands.json").write_text(json.dumps(list(commands.values())))
    return folder, sorted(commands)


def main() -> int:
    database, sources = write_database(Path(sys.argv[1]).resolve())

    def passes(source: str) -> bool:
        command = ["clang-tidy", "--quiet", "-p", str(database), source]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            print(done.stdout or done.stderr, flush=True)
        return done.returncode == 0

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        failures = list(pool.map(passes, sources)).count(False)
    print(f"{len(sources)} files, {failures} with findings")
    return 1 if failures or not sources else 0


if __name__ == "__main__":
    sys.exit(main())
