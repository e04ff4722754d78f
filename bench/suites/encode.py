"""The error and the time of `encode` on Gaussian weights, with and without importances, beside ggml's."""

from harness.context import Context
from harness.measurement import Measurement
from harness.peers import set_up_ggml


def run(context: Context) -> list[Measurement]:
    set_up_ggml(context, "ggml-stock")
    return context.run_contests("encode")
