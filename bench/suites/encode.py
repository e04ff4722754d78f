"""The error and the time of `encode` on Gaussian weights, beside ggml's own quantizers."""

from harness.context import Context
from harness.measurement import Measurement
from harness.peers import set_up_ggml


def run(context: Context) -> list[Measurement]:
    set_up_ggml(context, "ggml-stock")
    return context.run_contests("encode")
