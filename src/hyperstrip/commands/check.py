"""Train one epoch of two CIFAR-10 runs again, and say whether they give the book's records.

On the kind of processor that made a record, the result is identical to its last digit. On any
other, it can only agree within the spread between the book's seeds. If it differs, the exit code
is 1.
"""

import argparse
import tempfile
from dataclasses import replace

from hyperstrip.commands.report import print_agreement
from hyperstrip.commands.sweeping import add_where
from hyperstrip.errors import HyperstripError
from hyperstrip.experiments import hardware, origins
from hyperstrip.experiments.records import Record, find_records
from hyperstrip.experiments.spec import grid
from hyperstrip.experiments.sweep import sweep
from hyperstrip.support.files import BOOK_DATA


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_where(parser)


def run(arguments: argparse.Namespace) -> None:
    device = hardware.find_device(arguments.device)
    here = origins.provenance(device, hardware.has_bf16(device))

    def likeness(record: Record) -> list[bool]:
        return [record.provenance[key] == here[key] for key in ("precision", "device")]

    chosen = [
        max(find_records(BOOK_DATA / "runs", grid("cifar10", [name])), key=likeness)
        for name in ("relu", "cone")
    ]
    where = {name: vars(arguments)[name] for name in ("data_dir", "device", "download", "jobs")}
    with tempfile.TemporaryDirectory() as folder:
        records = sweep([replace(record.spec, epochs=1) for record in chosen], folder, **where)
    if "differs" in print_agreement(records):
        raise HyperstripError("this code and this machine do not give the book's records")
