"""Summarise a folder of runs, and test each activation against ReLU.

It reads the records alone, and imports none of the code that they name. Where the book has
runs of the paper's activations with the same settings, those that you lack are added, and
yours are compared with the book's.
"""

import argparse
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import hyperstrip as hs
from hyperstrip.experiments.records import Record
from hyperstrip.support import parsing
from hyperstrip.support.files import check_writable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs_dir", nargs="?", default="runs", help="default ./runs")
    parser.add_argument("--against", metavar="NAME", help="the baseline; default relu")
    parser.add_argument("--no-book", action="store_true", help="leave the book's runs out")
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="also draw the runs: .svg, .png or .pdf"
    )
    parser.add_argument("--curves", action="store_true", help="draw the accuracy of each epoch")


def run(arguments: argparse.Namespace) -> None:
    output = Path(arguments.output).expanduser() if arguments.output else None
    if output:
        kind = parsing.choice(output.suffix[1:], "file ending", ("svg", "png", "pdf"))
        check_writable(output)
    results = hs.read_runs(arguments.runs_dir, book=not arguments.no_book)
    table, against = results.table(), arguments.against or "relu"
    compared = arguments.against or against in table.index.unique("activation")
    gaps = results.gaps(against) if compared else None
    print(f"Test accuracy after the last epoch\n\n{results}\n")
    if gaps is None:
        print("No run uses relu. Choose another baseline with --against.")
    elif len(gaps):
        print(f"Less that of {against}: 95% intervals, and p corrected by Holm's method\n")
        print(gaps.round(4).to_string())
    if not arguments.no_book:
        print_agreement(results.records)
    if output:
        from hyperstrip.plotting.export import save_runs

        save_runs(output, kind, partial(results.plot, curves=arguments.curves))


def print_agreement(records: Iterable[Record]) -> list[str]:
    """For runs on the book's data sets. It returns each row's outcome."""
    from hyperstrip.experiments import agreement  # pandas and scipy, which a sweep does not need

    frame = agreement.outcomes(agreement.rows_of(records))
    if len(frame):
        print("\nYour runs beside the book's: mean test accuracy at the same epoch\n")
        print(frame.round(4).to_string(na_rep=""))
    return list(frame["outcome"])
