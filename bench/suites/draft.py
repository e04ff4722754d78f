"""Drafting from a table, loading one and building one, beside the plain method."""

from harness.context import Context
from harness.measurement import Measurement


def run(context: Context) -> list[Measurement]:
    return context.run_contests("draft")
