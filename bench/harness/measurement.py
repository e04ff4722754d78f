"""What a suite reports."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Timing:
    """One side's result."""

    seconds: float
    error: float | None = None


@dataclass(frozen=True)
class Measurement:
    """One case, such as "q4_K/1", with the peers that could run it."""

    case: str
    llmcore: Timing
    peers: dict[str, Timing] = field(default_factory=dict)
    figures: dict[str, float] = field(default_factory=dict)

    def ratio(self, peer: str) -> float:
        """Above 1 if llmcore is faster."""
        return self.peers[peer].seconds / self.llmcore.seconds
