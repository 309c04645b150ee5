"""The steps of a scikit-learn model, and whether those that read the varying features are affine.

Steps are accepted by their exact class, since a check at a few points could miss a rare jump.
"""

import reprlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.utils import _safe_indexing  # public, despite its name
from sklearn.utils.validation import check_is_fitted

from hyperstrip.errors import HyperstripError

_AFFINE = {
    *("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler", "SimpleImputer"),
    *("PCA", "IncrementalPCA", "TruncatedSVD", "FastICA", "FactorAnalysis"),
    *("GaussianRandomProjection", "SparseRandomProjection", "LinearDiscriminantAnalysis"),
    *("VarianceThreshold", "SelectKBest", "SelectPercentile", "SelectFromModel", "RFE", "RFECV"),
    "FunctionTransformer",
}
THRESHOLDS = ("FixedThresholdClassifier", "TunedThresholdClassifierCV")
_WRAPPERS = (*THRESHOLDS, "GridSearchCV", "RandomizedSearchCV", "FrozenEstimator")
_BRANCHING = ("ColumnTransformer", "FeatureUnion")


def kind_of(step: Any) -> str:
    """A class's name, with its module unless it is scikit-learn's own."""
    kind = type(step)
    of_sklearn = kind.__module__.startswith("sklearn.")
    return kind.__name__ if of_sklearn else f"{kind.__module__}.{kind.__name__}"


def feature_names(model: Any) -> tuple[str, ...] | None:
    """The columns that the model was fitted on. A step such as "passthrough" keeps no record."""
    for step in chain(model):
        if kind_of(step) != "FeatureUnion":
            return tuple(getattr(step, "feature_names_in_", ())) or None
        parts = [part for _, part in step.transformer_list if not isinstance(part, str)]
        if parts:
            return next(filter(None, map(feature_names, parts)), None)
    return None


def check_fitted(step: Any) -> None:
    try:
        check_is_fitted(step)
    except NotFittedError:
        raise HyperstripError(
            f"the {kind_of(step)} is not fitted yet; call its fit first"
        ) from None


def unwrapped(model: Any) -> Iterator[Any]:
    """The model and all that it holds in a row, each wrapper before what it wraps."""
    yield model
    if kind_of(model) == "Pipeline":
        for _, step in model.steps:
            if step is not None and not isinstance(step, str):
                yield from unwrapped(step)
    elif kind_of(model) in _WRAPPERS:
        fitted = vars(model).get("best_estimator_", vars(model).get("estimator_"))
        if fitted is None and kind_of(model).endswith("CV"):
            raise HyperstripError(f"the {kind_of(model)} holds no fitted model; fit it, with refit")
        yield from unwrapped(model.estimator if fitted is None else fitted)


def chain(model: Any) -> list[Any]:
    """The steps that do the work."""
    return [step for step in unwrapped(model) if kind_of(step) not in ("Pipeline", *_WRAPPERS)]


def dense(rows: Any) -> Any:
    return rows.toarray() if sparse.issparse(rows) else rows


def transform(steps: Iterable[Any], rows: Any) -> Any:
    """Rows that span a plane, after these steps. Whatever is equal in all of them is a constant."""
    for step in steps:
        if kind_of(step) in _BRANCHING:
            for branch, columns in _branches(step):
                transform(branch, _columns(step, rows, columns))
        elif _vary(rows) and (name := _name(step)) not in _AFFINE:
            raise HyperstripError(
                f"the step {name} is not affine, and it reads a feature that varies. Only scalers, "
                "PCA, feature selection and the like may read those. Vary other features, or map "
                "the steps after it, on its output."
            )
        _check_categories(step, rows)
        rows = step.transform(rows)
    return rows


def _check_categories(step: Any, rows: Any) -> None:
    """An encoder may pass over a value that it does not know, such as "2.0" in place of "2"."""
    if not hasattr(step, "categories_"):
        return
    for (name, values), known in zip(pd.DataFrame(rows).items(), step.categories_, strict=False):
        unknown = not (values.isin(known) | values.isna() & pd.isna(known).any()).all()
        # Where the user has listed the categories, others are meant to be passed over.
        misspelt = str(values.iloc[0]).removesuffix(".0") in map(str, known)
        if unknown and (misspelt or isinstance(step.categories, str)):
            where = f" in {name!r}" if isinstance(name, str) else ""
            raise HyperstripError(
                f"the row gives the {kind_of(step)} the value {values.tolist()[0]!r}{where}, which "
                f"it was not fitted on; it knows {reprlib.repr(known.tolist())}. Take a real row, "
                "as in X.iloc[[0]], which keeps each column's type. X.iloc[0], X.median() and "
                "X.mean() turn whole numbers into floats."
            )


def places_read(steps: Sequence[Any], places: Any) -> set[int]:
    """Of a row that holds its own places, those that are not dropped before a step mixes them."""
    first: Any
    first, rest = steps[0] if steps else None, steps[1:]
    if kind_of(first) in _BRANCHING:
        parts = (
            places_read(branch, _columns(first, places, at)) for branch, at in _branches(first)
        )
        return set().union(*parts)
    if hasattr(first, "get_support"):  # it selects features
        return places_read(rest, _safe_indexing(places, first.get_support(), axis=1))
    if _keeps_columns_apart(first):
        return places_read(rest, places)
    return {int(place) for place in np.ravel(places) if not np.isnan(place)}


def _keeps_columns_apart(step: Any) -> bool:
    """Whether each column that it returns comes from the same one of its input alone."""
    if kind_of(step) == "SimpleImputer":  # it drops a column that was empty
        return not step.add_indicator and not pd.isna(step.statistics_).any()
    return kind_of(step).endswith("Scaler") or _name(step) == "FunctionTransformer"


def all_affine(steps: Iterable[Any]) -> bool:
    return all(
        all(all_affine(branch) for branch, _ in _branches(step))
        if kind_of(step) in _BRANCHING
        else _name(step) in _AFFINE
        for step in steps
    )


def _branches(step: Any) -> Iterator[tuple[list[Any], Any]]:
    """Each branch's steps, and the columns that it reads."""
    check_fitted(step)
    if kind_of(step) == "FeatureUnion":
        entries: list[Any] = [(part, slice(None)) for _, part in step.transformer_list]
    else:
        entries = [(part, columns) for _, part, columns in step.transformers_]
    for part, columns in entries:
        if part != "drop" and np.size(columns):
            yield [] if part == "passthrough" else chain(part), columns


def _columns(step: Any, rows: Any, columns: Any) -> Any:
    if kind_of(step) == "ColumnTransformer" and hasattr(step, "feature_names_in_"):
        rows = rows.reindex(columns=step.feature_names_in_)  # the row may lack a dropped one
    return _safe_indexing(rows, columns, axis=1)


def _vary(rows: Any) -> bool:
    return bool((pd.DataFrame(dense(rows)).map(repr).nunique() > 1).any())


def _name(step: Any) -> str:
    """Its class, with any setting that keeps it from being affine."""
    kind = kind_of(step)
    if getattr(step, "clip", False):
        return f"{kind} with clip=True"
    if getattr(step, "func", None) is not None:
        return f"{kind} with a function"
    if kind == "SimpleImputer" and not pd.isna(step.missing_values):
        return f"{kind} of {step.missing_values!r}"
    return kind
