"""What follows from the studies: the runs that the book needs, and the table of what we had seen.

`python -m hyperstrip_book.build.plans` writes the first to data/plans, for `hyperstrip sweep`, and
the second into the page of Deviations.
"""

import importlib
import json
import pkgutil
import re
from dataclasses import replace
from typing import Any

from hyperstrip.experiments.spec import PROTOCOL, RunSpec
from hyperstrip.support.files import BOOK_DATA, write_atomically
from hyperstrip_book import studies
from hyperstrip_book.studies.study import Study

DEVIATIONS = BOOK_DATA.parent / "book/reference/deviations.md"
_SEEN = "| study | what we had seen |\n|:--|:--|\n"


def all_studies() -> list[Study]:
    names = (f"{studies.__name__}.{found.name}" for found in pkgutil.iter_modules(studies.__path__))
    declared = (getattr(importlib.import_module(name), "STUDY", None) for name in names)
    return sorted(filter(None, declared), key=lambda study: study.title)


def book_plan(dataset: str) -> list[RunSpec]:
    """All the book's runs of the data set, seed by seed."""
    specs = (spec for study in all_studies() for spec in study.runs() if spec.dataset == dataset)
    return sorted(dict.fromkeys(specs), key=lambda spec: spec.seed)


def with_table_of_studies(page: str) -> str:
    rows = (f"| {study.title} | {' '.join(study.seen.split())} |\n" for study in all_studies())
    return re.sub(re.escape(_SEEN) + r"(\|.*\n)*", lambda _: _SEEN + "".join(rows), page)


def write_plans() -> None:
    for dataset in PROTOCOL:
        seeds: dict[str, list[int]] = {}
        for spec in book_plan(dataset):
            run: dict[str, Any] = {"activation": spec.activation, "width": spec.width}
            run |= replace(spec, options={}).changes
            run |= {"options": spec.options} if spec.options else {}
            seeds.setdefault(json.dumps(run), []).append(spec.seed)
        text = "".join(f"[{run}, {numbers}]\n" for run, numbers in seeds.items())
        write_atomically(BOOK_DATA / "plans" / f"{dataset}.jsonl", text.encode())
    write_atomically(DEVIATIONS, with_table_of_studies(DEVIATIONS.read_text("utf-8")).encode())


if __name__ == "__main__":
    write_plans()
