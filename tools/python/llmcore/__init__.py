"""Quantized weights, Engram lookups, drafting and scoring, on NumPy arrays."""

from ._llmcore import *  # noqa: F403
from ._llmcore import __version__ as __version__
