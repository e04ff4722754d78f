"""Products on the CPU, prepared and in place, beside ggml and ik_llama.cpp with native flags."""

from harness.context import Context
from harness.measurement import THE_TEN, Headline, Measurement
from harness.peers import set_up_native

PEERS = ("ggml", "ik")
BATCHES = (1, 8, 32, 512)
SHAPES = ("14336x4096", "768x2048", "1536x576")
HEADLINES = (
    *(Headline(f"The ten, batch {batch}", rf"{THE_TEN}/{batch}", PEERS) for batch in BATCHES),
    Headline("The ten, batch 512, high", rf"{THE_TEN}/512/high", PEERS),
    Headline("f16 and bf16", r"b?f16/\d+", PEERS),
    Headline("K formats in place, batch 1", r"q\d_K/in-place", ("ggml",)),
    Headline("The ten in place, batch 1", rf"{THE_TEN}/in-place", ("ggml",)),
    Headline("The ten in place, batch 512", rf"{THE_TEN}/in-place/512", ("ggml",)),
    *(Headline(f"{s}, batch {batch}", rf"{THE_TEN}/{batch}/{s}", PEERS) for s in SHAPES for batch in BATCHES),
)


def run(context: Context) -> list[Measurement]:
    for peer in PEERS:
        set_up_native(context, peer)
    return context.run_contests("matmul")
