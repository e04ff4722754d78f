"""Decoding to F32, beside both builds of ggml and memset."""

from statistics import geometric_mean

from harness.context import Context, note
from harness.measurement import Measurement
from harness.peers import set_up_ggml, set_up_native


def run(context: Context) -> list[Measurement]:
    set_up_ggml(context, "ggml-stock")
    set_up_native(context, "ggml")
    measurements = context.run_contests("dequant")
    _note_main_layouts(measurements)
    return measurements


def _note_main_layouts(measurements: list[Measurement]) -> None:
    """The summary's mean in cache covers every type. This one covers the layouts that have all cases."""
    main = {m.case.replace("/json", "/cache") for m in measurements if m.case.endswith("/json")}
    for peer in ("ggml-stock", "ggml"):
        ratios = [m.ratio(peer) for m in measurements if m.case in main and peer in m.peers]
        if ratios:
            note(
                f"In cache, the {len(ratios)} main layouts beside {peer}: "
                f"geometric mean {geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}"
            )
