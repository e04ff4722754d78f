"""Products on the CPU, prepared and in place, beside ggml with native flags."""

from harness.context import Context
from harness.measurement import Measurement
from harness.peers import set_up_ggml


def run(context: Context) -> list[Measurement]:
    set_up_ggml(context, "ggml")
    return context.run_contests("matmul")
