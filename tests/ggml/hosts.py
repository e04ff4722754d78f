"""The two supported versions of llama.cpp, each with the plug-in built for it."""

import functools
import os
import subprocess
import unittest
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from harness.context import ROOT, call
from harness.peers import DEFAULT_FOLDER, LLAMA_CPP, conda_llama, find_conda

PEERS = DEFAULT_FOLDER.resolve()
#: Without GGML_BACKEND_DL, the programs read GGML_BACKEND_PATH only for an option that lists backends.
READ_THE_VARIABLE = ("-ot", "nothing=CPU")


@dataclass(frozen=True)
class Host:
    name: str
    source: Path
    folder: Path
    headers: Path
    no_mapping: tuple[str, ...]

    @functools.cached_property
    def plugin(self) -> str:
        return call(ROOT / "tools" / "ggml" / "build", self.source, self.folder).splitlines()[-1]

    def program(self, name: str) -> Path:
        if self.name == "native":
            LLAMA_CPP.build(PEERS, name)
        return self.folder / "bin" / name

    def start(
        self,
        program: str,
        *arguments: object,
        plugin: str | None,
        output: IO[str] | int,
        gpu: str = "",
        under: tuple[str, ...] = (),
    ) -> subprocess.Popen[str]:
        """`gpu` is the number of the one Vulkan device that it may see."""
        environment = {**os.environ, "GGML_VK_VISIBLE_DEVICES": gpu, "GGML_BACKEND_PATH": plugin}
        environment = {key: value for key, value in environment.items() if value is not None}
        command = [*under, self.program(program), *READ_THE_VARIABLE, *map(str, arguments)]
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": subprocess.STDOUT}
        return subprocess.Popen(command, env=environment, text=True, errors="replace", **streams)


@functools.cache
def native() -> Host:
    source = LLAMA_CPP.source(PEERS)
    folder = LLAMA_CPP.build(PEERS, "ggml")
    return Host("native", source, folder, source / "ggml" / "include", ("--load-mode", "none"))


@functools.cache
def conda() -> Host:
    if not find_conda():
        raise unittest.SkipTest("conda-forge's llama.cpp needs micromamba, mamba or conda")
    # The nearest source on PyPI, a few days older than b9222.
    source = replace(LLAMA_CPP, name="llama.cpp-older", version="0.3.23").source(PEERS)
    prefix = conda_llama(PEERS)
    return Host("conda", source, prefix, prefix / "include", ("--no-mmap",))
