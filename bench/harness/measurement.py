"""What a suite reports."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

#: The formats that people use most, over which products are averaged.
THE_TEN = "(q4_0|q8_0|q[2-6]_K|iq4_xs|iq2_xxs|mxfp4)"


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


@dataclass(frozen=True)
class Headline:
    """The cases that match `cases`, each against whichever of `peers` is fastest in it."""

    label: str
    cases: str
    peers: tuple[str, ...]

    def ratios(self, comparisons: Iterable[tuple[str, str, float]]) -> dict[str, float]:
        """For each case, from triples of a case, a peer and the ratio to it."""
        lowest: dict[str, float] = {}
        for case, peer, ratio in comparisons:
            if peer in self.peers and re.fullmatch(self.cases, case):
                lowest[case] = min(ratio, lowest.get(case, ratio))
        return lowest
