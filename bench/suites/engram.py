"""The Engram hash, row decoder and reads, beside the plain method and the reads alone."""

from harness.context import Context
from harness.measurement import Measurement


def run(context: Context) -> list[Measurement]:
    return context.run_contests("engram")
