"""Products on a GPU beside ggml's backend for it, and the scorer beside one CPU thread."""

import shutil
import sys

from harness.context import ROOT, CompareError, Context, call, cmake_build, note
from harness.measurement import Measurement
from harness.peers import set_up_ggml

PEER = "ggml-gpu"
#: The build of conda-forge's llama.cpp that has the Vulkan backend.
CONDA_PACKAGE = "llama.cpp=9222=cpu_mkl*"


def set_up_conda_ggml(context: Context, conda: str) -> None:
    prefix = context.peers / "llama-vulkan"
    try:
        if not prefix.exists():
            note(f"Installing {CONDA_PACKAGE} into {prefix}")
            call(conda, "create", "--yes", "--prefix", prefix, "--channel", "conda-forge", CONDA_PACKAGE)
        cmake_build(ROOT / "bench" / "ggml", context.peers / PEER, "adapter", f"-DCMAKE_PREFIX_PATH={prefix}")
    except CompareError as error:
        note(f"{PEER} is left out: {error}")


def set_up_peer(context: Context) -> None:
    """On Linux, conda-forge's build comes first: its shaders are from a glslc that knows every extension."""
    conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if sys.platform == "darwin":
        set_up_ggml(context, PEER, "-DGGML_METAL=ON", "-DGGML_METAL_EMBED_LIBRARY=ON")
    elif conda is None:
        set_up_ggml(context, PEER, "-DGGML_VULKAN=ON")
    elif context.rebuild or not (context.peers / PEER / "adapter.so").exists():
        set_up_conda_ggml(context, conda)


def run(context: Context) -> list[Measurement]:
    if not call(context.program("gpu"), "--benchmark_list_tests", *backend_flags(context)).strip():
        note("The gpu suite is left out: there is no GPU. To time a software device, name it with --backend.")
        return []
    set_up_peer(context)
    return context.run_contests("gpu")


def backend_flags(context: Context) -> list[str]:
    return [f"--backend={context.backend}"] if context.backend else []
