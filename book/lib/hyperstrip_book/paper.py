"""The Cone paper's printed rows, and whether five runs could have produced them."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from hyperstrip.activations import BENCHMARKED
from hyperstrip.experiments.results import CELL, STATISTICS
from hyperstrip.support.files import BOOK_DATA

_TEST_IMAGES = {"cifar10": 10_000, "imagenette": 3_925}


def printed_rows() -> pd.DataFrame:
    """Tables 2-7 of the Cone paper as text, digit for digit."""
    rows = pd.read_csv(BOOK_DATA / "paper" / "cone_tables_2_to_7.csv", dtype=str)
    return rows.astype({"table": int, "width": int})


def table(dataset: str, widths: Iterable[int]) -> pd.DataFrame:
    """The paper's rows in the shape of `Results.table`, and empty rows for other widths.

    A mean that lies outside its row's best and worst is a misprint. The median stands in.
    """
    rows = printed_rows().query("dataset == @dataset").set_index(CELL)[STATISTICS].astype(float)
    possible = rows["mean"].between(rows["worst"], rows["best"])
    rows = rows.assign(runs=5, mean=np.where(possible, rows["mean"], rows["median"]))
    return rows.reindex(pd.MultiIndex.from_product([sorted(widths), BENCHMARKED], names=CELL))


def audit_row(row: Mapping[str, str]) -> str | None:
    """What is wrong with a row of `printed_rows`, or None.

    Worst, median and best fix three of the five accuracies. The other two are whole numbers
    of test images, so all candidates can be tried. A printed figure may be off by one unit
    in its last digit, which allows for rounding and for truncation.
    """
    images = _TEST_IMAGES[row["dataset"]]

    def matches(values: np.ndarray, name: str) -> np.ndarray:
        unit = 10.0 ** -len(row[name].partition(".")[2])
        return abs(values - float(row[name])) <= unit * (1 + 1e-9)

    counts = {name: round(float(row[name]) * images) for name in ("worst", "median", "best")}
    for name, count in counts.items():
        if not matches(np.array(count / images), name):
            return f"the {name} is no whole number of {images:,} images"
    worst, median, best = counts.values()
    second, fourth = np.meshgrid(np.arange(worst, median + 1), np.arange(median, best + 1))
    runs = np.stack(np.broadcast_arrays(worst, second, median, fourth, best)) / images
    means, right_spread = runs.mean(0), matches(runs.std(0, ddof=1), "std")
    if not right_spread.any():
        return "no five runs with this worst, median and best have this deviation"
    if (matches(means, "mean") & right_spread).any():
        return None
    low, high = means[right_spread].min(), means[right_spread].max()
    if low <= float(row["mean"]) <= high:
        return f"no five accuracies on {images:,} images have the mean {row['mean']}"
    return f"the mean is {row['mean']}, but the other four figures imply {low:.4f} to {high:.4f}"
