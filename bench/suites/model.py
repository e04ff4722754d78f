"""Whole language models through the scorer, beside llama.cpp: of about 1B on the CPU, and 8B on a GPU.

On the CPU, a quick run times prompts and candidates on a quarter of the layers, which are all alike.
"""

import re
import sys

from harness.context import CompareError, Context, note
from harness.measurement import Headline, Measurement
from harness.peers import LLAMA_CPP, build_adapter, conda_llama
from harness.random_models import LARGE_MODELS, model_file

TESTS = ("generate", "generate-4096", "batch-8", "prompt", "candidates")
HEADLINES = tuple(Headline(test, rf"[\w-]+/{test}", ("llama.cpp",)) for test in TESTS)


def set_up_peer(context: Context, on_gpu: bool) -> None:
    """A native build has the CPU and Metal, and conda-forge's has Vulkan."""
    name = "llama.cpp-gpu" if on_gpu else "llama.cpp"
    if not context.rebuild and (context.peers / f"{name}-adapter" / "adapter.so").exists():
        return
    if on_gpu and sys.platform != "darwin":
        build_adapter(context, name, "-DLLAMA=ON", f"-DCMAKE_PREFIX_PATH={conda_llama(context.peers)}")
        return
    libraries = LLAMA_CPP.build(context.peers, "llama-bench") / "bin"
    source = LLAMA_CPP.source(context.peers)
    headers = (f"-DGGML_HEADERS={source / 'ggml' / 'include'}", f"-DLLAMA_HEADERS={source / 'include'}")
    build_adapter(context, name, "-DLLAMA=ON", *headers, f"-DCMAKE_LIBRARY_PATH={libraries}")


def run(context: Context) -> list[Measurement]:
    on_gpu = not (context.backend or "cpu").startswith("cpu")
    try:
        set_up_peer(context, on_gpu)
    except CompareError as error:
        note(f"llama.cpp is left out: {error}")
    for name in LARGE_MODELS if on_gpu else ("q4_0", "q4_K_M"):
        if any(re.search(context.pattern or "", f"{name}/{test}/iterations") for test in TESTS):
            model_file(context, name, quarter=False)
            if context.quick and not on_gpu:
                model_file(context, name, quarter=True)
    return context.run_contests("model")
