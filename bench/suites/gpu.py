"""Products on a GPU beside ggml's backend for it, and the scorer beside one CPU thread."""

import sys

from harness.context import CompareError, Context, call, note
from harness.measurement import Measurement
from harness.peers import build_adapter, conda_llama, find_conda, set_up_ggml

PEER = "ggml-gpu"


def set_up_conda_ggml(context: Context) -> None:
    try:
        build_adapter(context, PEER, f"-DCMAKE_PREFIX_PATH={conda_llama(context.peers)}")
    except CompareError as error:
        note(f"{PEER} is left out: {error}")


def set_up_peer(context: Context) -> None:
    """On Linux, conda-forge's build comes first: its shaders are from a glslc that knows every extension."""
    if sys.platform == "darwin":
        set_up_ggml(context, PEER, "-DGGML_METAL=ON", "-DGGML_METAL_EMBED_LIBRARY=ON")
    elif find_conda() is None:
        set_up_ggml(context, PEER, "-DGGML_VULKAN=ON")
    else:
        set_up_conda_ggml(context)


def run(context: Context) -> list[Measurement]:
    if not call(context.program("gpu"), "--benchmark_list_tests", *backend_flags(context)).strip():
        note("The gpu suite is left out: there is no GPU. To time a software device, name it with --backend.")
        return []
    set_up_peer(context)
    return context.run_contests("gpu")


def backend_flags(context: Context) -> list[str]:
    return [f"--backend={context.backend}"] if context.backend else []
