"""Tables for people, and lines of JSON."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import geometric_mean

from harness.measurement import Headline, Measurement, Timing


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{seconds / size:.4g} {unit}"
    return f"{seconds * 1e9:.4g} ns"


def _cell(timing: Timing) -> str:
    error = "" if timing.error is None else f" (error {timing.error:.2g})"
    return duration(timing.seconds) + error


def _aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(len(cell) for cell in column) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()


def table(suite: str, measurements: Sequence[Measurement]) -> Iterator[str]:
    rows = [[suite, "llmcore", "peer", "its time", "ratio", ""]]
    for m in measurements:
        figures = " ".join(f"{name}={value:.3g}" for name, value in m.figures.items())
        own = [m.case, _cell(m.llmcore)]
        for peer, timing in m.peers.items():
            rows.append([*own, peer, _cell(timing), f"{m.ratio(peer):.2f}", figures])
            own, figures = ["", ""], ""
        if not m.peers:
            rows.append([*own, "", "", "", figures])
    return _aligned(rows)


def summary(measurements: Sequence[Measurement]) -> Iterator[str]:
    """The cases that differ only before their first slash, taken together."""
    groups: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    for m in measurements:
        subject, slash, kind = m.case.partition("/")
        for peer in m.peers if slash else ():
            groups[kind, peer][subject] = m.ratio(peer)
    rows = [["cases", "peer", "count", "geometric mean", "lowest"]]
    for (kind, peer), ratios in groups.items():
        if len(ratios) > 2:
            rows.append([f"*/{kind}", peer, *_mean_and_lowest(ratios)])
    return _aligned(rows if len(rows) > 1 else [])


def headlines(wanted: Sequence[Headline], measurements: Sequence[Measurement]) -> Iterator[str]:
    comparisons = [(m.case, peer, m.ratio(peer)) for m in measurements for peer in m.peers]
    rows = [["headline", "fastest of", "count", "geometric mean", "lowest"]]
    for headline in wanted:
        if ratios := headline.ratios(comparisons):
            ran = sorted({peer for case, peer, _ in comparisons if case in ratios and peer in headline.peers})
            rows.append([headline.label, ", ".join(ran), *_mean_and_lowest(ratios)])
    return _aligned(rows if len(rows) > 1 else [])


def _mean_and_lowest(ratios: dict[str, float]) -> list[str]:
    lowest = min(ratios, key=ratios.__getitem__)
    return [str(len(ratios)), f"{geometric_mean(ratios.values()):.2f}", f"{ratios[lowest]:.2f} ({lowest})"]


def json_lines(suite: str, measurements: Sequence[Measurement]) -> Iterator[str]:
    for m in measurements:
        for peer, timing in m.peers.items():
            numbers = {
                "ratio": m.ratio(peer),
                "seconds": m.llmcore.seconds,
                "peer_seconds": timing.seconds,
                "error": m.llmcore.error,
                "peer_error": timing.error,
                **m.figures,
            }
            known = {k: v if math.isfinite(v) else None for k, v in numbers.items() if v is not None}
            yield json.dumps({"suite": suite, "case": m.case, "peer": peer, **known})
