"""The command line of bench/compare."""

import argparse
import importlib
from pathlib import Path

from harness import chart, peers, report
from harness.context import ROOT, CompareError, Context, note
from harness.measurement import Measurement

SUITES = (
    "dequant",
    "encode",
    "quantize",
    "matmul",
    "checkpoints",
    "engram",
    "draft",
    "score",
    "llama",
    "gpu",
    "model",
    "python",
)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/compare",
        description="Sets up the peers it can, runs them and llmcore in turn, and prints the ratios. "
        "A ratio above 1 means that llmcore is faster.",
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)}; default: all")
    parser.add_argument("--quick", action="store_true", help="take fewer turns")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write a line for each comparison")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the headline ratios as SVG")
    parser.add_argument("--saved", type=Path, metavar="FILE", help="draw a saved --json file; run nothing")
    parser.add_argument("--filter", metavar="REGEX", help="run only the cases that match")
    parser.add_argument("--backend", metavar="NAME", help="a name from `llmcore devices`")
    parser.add_argument("--build", type=Path, default=ROOT / "build", metavar="FOLDER")
    parser.add_argument("--peers", type=Path, default=peers.DEFAULT_FOLDER, metavar="FOLDER")
    parser.add_argument("--no-build", action="store_true", help="use the programs as they are")
    arguments = parser.parse_args()
    for suite in arguments.suites:
        if suite not in SUITES:
            parser.error(f"unknown suite {suite!r}; the suites are {', '.join(SUITES)}")
    for output in (arguments.json, arguments.chart):
        if output and not output.parent.is_dir():
            parser.error(f"there is no folder {output.parent}")
    if arguments.saved and not (arguments.chart and arguments.saved.is_file()):
        parser.error("--saved needs an existing file, and --chart")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    if arguments.saved:
        arguments.chart.write_text(chart.svg(arguments.saved.read_text().splitlines()), encoding="utf-8")
        return 0
    context = Context(
        build=arguments.build.resolve(),
        peers=arguments.peers.resolve(),
        quick=arguments.quick,
        backend=arguments.backend,
        pattern=arguments.filter,
        rebuild=not arguments.no_build,
    )
    context.peers.mkdir(parents=True, exist_ok=True)
    lines: list[str] = []
    status = 0
    for suite in arguments.suites or SUITES:
        module = importlib.import_module(f"suites.{suite}")
        try:
            measured: list[Measurement] = list(module.run(context))
        except CompareError as error:
            note(f"bench/compare: {suite}: {error}")
            status = 1
            continue
        print(*report.table(suite, measured), "", *report.summary(measured), "", sep="\n")
        print(*report.headlines(getattr(module, "HEADLINES", ()), measured), "", sep="\n", flush=True)
        lines += report.json_lines(suite, measured)
    if arguments.json:
        arguments.json.write_text("".join(f"{line}\n" for line in lines))
    if arguments.chart:
        arguments.chart.write_text(chart.svg(lines), encoding="utf-8")
    return status
