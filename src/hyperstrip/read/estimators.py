"""A fitted scikit-learn model: its affine steps move the frame, and the rest is a module.

Steps are accepted by their exact class, since a check at a few points could miss a rare jump.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse, special
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted
from torch import nn

from hyperstrip.errors import HyperstripError
from hyperstrip.read.frame import Frame
from hyperstrip.support.arrays import Floats

_AFFINE = {
    *("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler", "SimpleImputer"),
    *("PCA", "IncrementalPCA", "TruncatedSVD", "FastICA", "FactorAnalysis"),
    *("GaussianRandomProjection", "SparseRandomProjection", "LinearDiscriminantAnalysis"),
    *("VarianceThreshold", "SelectKBest", "SelectPercentile", "SelectFromModel", "RFE", "RFECV"),
    "FunctionTransformer",
}
_LINEAR = {
    *("LogisticRegression", "LogisticRegressionCV", "RidgeClassifier", "RidgeClassifierCV"),
    *("LinearSVC", "SGDClassifier", "Perceptron", "PassiveAggressiveClassifier"),
    "LinearDiscriminantAnalysis",
}
# So far along an axis, an affine step's constant is lost in rounding, and its slope is left.
_FAR = 2.0**200
# How far scikit-learn's own rounding may move an output, as a share of the largest.
_OWN_ROUNDING = 1e-9


class Estimator:
    """A scikit-learn model, parted into its affine steps and its last one."""

    def __init__(self, model: Any, frame: Frame) -> None:
        searched = _kind(model) in ("GridSearchCV", "RandomizedSearchCV")
        self.model = model
        best = getattr(model, "best_estimator_", model) if searched else model
        *self.steps, self.head = _chain(best)
        _check_head(self.head)
        for step in self.steps:
            _check_affine(step)
        self.features = _feature_names(best)
        classes = getattr(self.head, "classes_", None)
        self.names = None if classes is None else tuple(map(str, classes))
        self.frame = frame
        if frame.origin.ndim != 1:
            raise HyperstripError(f"a scikit-learn model takes rows, not {frame.origin.shape}")
        self._check_axes()

    @property
    def logits_of(self) -> str | None:
        last = getattr(self.head, "out_activation_", "identity")
        return {"softmax": "softmax", "logistic": "sigmoid"}.get(last)

    def split(self) -> tuple[nn.Module, Frame]:
        """The layers after the affine steps, and the inputs that reach them."""
        origin, axes = self.frame.origin, self.frame.axes
        reach = _FAR / 2.0 ** np.frexp(abs(axes).max(1, keepdims=True))[1]
        with self._explaining():
            rows = self._in_models_order(np.vstack([0 * origin, origin, reach * axes]))
            zero, start, *far = self._affine(rows)
        moved = replace(self.frame, origin=start, axes=(far - zero) / reach, bulk=2 * abs(zero))
        layers: list[nn.Module] = []
        for index, weight in enumerate(getattr(self.head, "coefs_", ())):
            layer = nn.Linear(len(weight), weight.shape[1], device="meta")
            layer.weight = nn.Parameter(torch.tensor(weight.T, dtype=torch.float64))
            layer.bias = nn.Parameter(torch.tensor(self.head.intercepts_[index]).double())
            layers += [nn.ReLU(), layer] if index and self.head.activation == "relu" else [layer]
        return nn.Sequential(*layers), moved

    def check(self, points: Floats, outputs: Floats, errors: Floats) -> None:
        """Compare outputs at these coordinates with the estimator's own."""
        inputs, slack = self.frame.embed(points), errors.max(1, keepdims=True)
        slack = slack + _OWN_ROUNDING * abs(outputs).max(initial=1)
        scores = outputs if outputs.shape[1] > 1 else np.insert(outputs, 0, 0, axis=1)
        method = "predict" if self.names is None else "decision_function"
        if self.logits_of:
            method, outputs = "predict_proba", special.softmax(scores, 1)
        theirs = self._ask(method, inputs).reshape(len(inputs), -1)
        agrees = theirs.shape == outputs.shape and (abs(theirs - outputs) <= slack).all()
        if self.names is not None:
            predicted = self._ask("predict", inputs)
            if predicted.ndim > 1:
                raise HyperstripError(f"this {_kind(self.head)} gives several labels to a row")
            chosen = scores[predicted[:, None] == self.head.classes_]
            agrees &= (chosen >= scores.max(1) - 2 * slack[:, 0]).all()
        if not agrees:
            raise HyperstripError(
                f"the steps that were read do not reproduce the {_kind(self.model)}'s predictions"
            )

    def _affine(self, rows: Any) -> Floats:
        for step in self.steps:
            rows = step.transform(rows)
        if not hasattr(self.head, "coefs_"):
            rows = self.head.decision_function(rows)
        elif rows.shape[1] != self.head.n_features_in_:
            raise ValueError(f"it takes {self.head.n_features_in_} features, not {rows.shape[1]}")
        dense = rows.toarray() if sparse.issparse(rows) else np.asarray(rows, np.float64)
        return dense.reshape(len(dense), -1)

    def _check_axes(self) -> None:
        if self.features and self.frame.features:
            moving = np.array(self.frame.features)[self.frame.axes.any(0)].tolist()
            if strange := [name for name in moving if name not in self.features]:
                raise HyperstripError(
                    f"the model has no feature {strange[0]!r}; it has {', '.join(self.features)}"
                )

    def _in_models_order(self, inputs: Floats) -> Any:
        """Named features go to the model's columns of the same names, in whatever order."""
        if not self.features:
            return inputs
        given = self.frame.features or self.features
        if len(given) != inputs.shape[1]:
            raise ValueError(f"it takes {len(given)} features, not {inputs.shape[1]}")
        missing = [name for name in self.features if name not in given]
        if missing and _kind(next(iter(self.steps), None)) != "ColumnTransformer":
            raise ValueError(f"the row lacks {', '.join(missing)}")
        columns = [name for name in self.features if name in given]
        return pd.DataFrame(inputs, columns=list(given))[columns]

    def _ask(self, method: str, inputs: Floats) -> Any:
        """The answer of the user's own estimator, to a table with the names of the user's row.

        scikit-learn refuses names that are out of order, so if `features` were misread, this
        fails. It cannot repeat the reader's mistake.
        """
        rows: Any = inputs.copy()  # a scaler may work in place
        if names := self.frame.features or self.features:
            rows = pd.DataFrame(rows, columns=list(names))
            rows = rows.filter(self.features) if self.features else rows
        with self._explaining(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "X has feature names, but")
            return getattr(self.model, method)(rows)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, KeyError, IndexError) as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise HyperstripError(
                f"the {_kind(self.model)} fails: {cause}. {self.frame.cure}"
            ) from error


def _kind(step: Any) -> str:
    """A class's name, with its module unless it is scikit-learn's own."""
    kind = type(step)
    own = kind.__module__.startswith("sklearn.")
    return kind.__name__ if own else f"{kind.__module__}.{kind.__name__}"


def _feature_names(model: Any) -> tuple[str, ...] | None:
    """The columns that the model was fitted on. A step such as "passthrough" keeps no record."""
    for step in _chain(model):
        if _kind(step) != "FeatureUnion":
            return tuple(getattr(step, "feature_names_in_", ())) or None
        parts = [part for _, part in step.transformer_list if not isinstance(part, str)]
        if parts:
            return next(filter(None, map(_feature_names, parts)), None)
    return None


def _chain(model: Any) -> Iterator[Any]:
    if type(model) is not Pipeline:
        yield model
        return
    for _, step in model.steps:
        if step is not None and not isinstance(step, str):
            yield from _chain(step)


def _check_fitted(step: Any) -> None:
    try:
        check_is_fitted(step)
    except NotFittedError:
        raise HyperstripError(f"the {_kind(step)} is not fitted yet; call its fit first") from None


def _check_head(head: Any) -> None:
    kind = _kind(head)
    if kind not in {*_LINEAR, "MLPClassifier", "MLPRegressor", "SVC"}:
        raise HyperstripError(
            f"{kind} cannot be mapped. Of scikit-learn's models, MLPClassifier, MLPRegressor and "
            "the linear classifiers can."
        )
    _check_fitted(head)
    if kind == "SVC" and (head.kernel != "linear" or len(head.classes_) > 2):
        raise HyperstripError("SVC can be mapped only with a linear kernel and two classes")
    if kind.startswith("MLP"):
        if head.activation not in ("relu", "identity") and head.n_layers_ > 2:
            raise HyperstripError(
                f"{kind} applies {head.activation}, which is not piecewise linear"
            )
        if head.out_activation_ == "exp":
            raise HyperstripError(f"{kind} ends in exp, which is not piecewise linear")
        if head.out_activation_ == "logistic" and head.n_outputs_ > 1:
            raise HyperstripError(f"this {kind} gives several labels to a row")


def _check_affine(step: Any) -> None:
    kind = _kind(step)
    if kind in ("ColumnTransformer", "FeatureUnion"):
        _check_fitted(step)
        entries = step.transformer_list if kind == "FeatureUnion" else step.transformers_
        for _, part, *columns in entries:
            if not isinstance(part, str) and (not columns or np.size(columns[0])):
                for inner in _chain(part):
                    _check_affine(inner)
        return
    if getattr(step, "clip", False):
        kind += " with clip=True"
    elif getattr(step, "func", None) is not None:
        kind += " with a function"
    elif kind == "SimpleImputer" and not pd.isna(step.missing_values):
        kind += f" of {step.missing_values!r}"
    if kind not in _AFFINE:
        raise HyperstripError(
            f"the step {kind} is not affine, so it cannot be mapped. Scalers, PCA and feature "
            "selection can. Or map the steps after it, on its output."
        )
    _check_fitted(step)
