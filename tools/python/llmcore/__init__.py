"""Quantized weights, Engram lookups, drafting and scoring, on NumPy arrays."""

from . import _llmcore
from ._llmcore import *  # noqa: F403

__version__: str = _llmcore.version
