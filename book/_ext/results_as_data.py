"""All the results as CSV files, in data/ of the built site. File formats describes them."""

from pathlib import Path

import pandas as pd
from bs4 import BeautifulSoup
from sphinx.application import Sphinx

import hyperstrip as hs
from hyperstrip_book import paper


def _runs_and_curves() -> tuple[pd.DataFrame, pd.DataFrame]:
    book = hs.book_runs()
    specs = [record.spec for record in book.from_book]
    runs = book.runs().drop(columns="from").assign(activation=[spec.activation for spec in specs])
    runs.insert(0, "run", [f"{spec.folder}/{spec.name}" for spec in specs])
    curves = [
        {"run": name} | epoch
        for name, record in zip(runs["run"], book.from_book, strict=True)
        for epoch in record.history
    ]
    return runs, pd.DataFrame(curves)


def _verdicts(page: Path) -> pd.DataFrame:
    rows = []
    for section in BeautifulSoup(page.read_bytes(), "html.parser").select("section[id$=-paper]"):
        for row in section.select("tbody tr"):
            cells = [" ".join(cell.get_text().split()) for cell in row.select("td")]
            rows.append(
                {"paper": section.h2.get_text().split()[1]}
                | dict(zip(("claim", "verdict", "finding"), cells, strict=False))
                | {"page": f"book/{row.a['href']}"}
            )
    return pd.DataFrame(rows)


def _write(app: Sphinx, error: Exception | None) -> None:
    if error or app.builder.format != "html" or "book/reference/formats" not in app.env.found_docs:
        return
    tables = dict(zip(("runs", "curves"), _runs_and_curves(), strict=True))
    tables["paper"] = paper.printed_rows()
    tables["verdicts"] = _verdicts(Path(app.outdir, "book/verdicts.html"))
    Path(app.outdir, "data").mkdir(exist_ok=True)
    for name, table in tables.items():
        table.to_csv(Path(app.outdir, "data", f"{name}.csv"), index=False)


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("build-finished", _write)
    return {"parallel_read_safe": True}
