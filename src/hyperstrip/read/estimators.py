"""A fitted scikit-learn model: its affine steps move the frame, and the rest is a module."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import special
from torch import nn

from hyperstrip.errors import HyperstripError
from hyperstrip.read import pipelines
from hyperstrip.read.frame import Frame
from hyperstrip.read.pipelines import check_fitted, kind_of
from hyperstrip.support.arrays import Floats

_LINEAR = {
    *("LogisticRegression", "LogisticRegressionCV", "RidgeClassifier", "RidgeClassifierCV"),
    *("LinearSVC", "SGDClassifier", "Perceptron", "PassiveAggressiveClassifier"),
    "LinearDiscriminantAnalysis",
}
_LOGISTIC = ("LogisticRegression", "LogisticRegressionCV", "LinearDiscriminantAnalysis")
# So far along an axis, an affine step's constant is lost in rounding, and its slope is left.
_FAR = 2.0**200
# How far scikit-learn's own rounding may move an output, as a share of the largest.
_OWN_ROUNDING = 1e-9


class Estimator:
    """A scikit-learn model, parted into its affine steps and its last one."""

    def __init__(self, model: Any, frame: Frame) -> None:
        self.model, self.frame = model, frame
        *self.steps, self.predictor = pipelines.chain(model)
        _check_predictor(self.predictor)
        self.features = pipelines.feature_names(model)
        classes = getattr(self.predictor, "classes_", None)
        self.names = None if classes is None else tuple(map(str, classes))
        self.logits_of = _logits_of(self.predictor)
        self.threshold = _threshold(model, self.predictor)
        if frame.origin.ndim != 1:
            raise HyperstripError(f"a scikit-learn model takes rows, not {frame.origin.shape}")
        if self.features:
            frame.check_features(self.features)

    @property
    def about(self) -> dict[str, Any]:
        """The fields of its network's Meaning."""
        last = self.logits_of or (
            "predict_proba" if hasattr(self.predictor, "predict_proba") else None
        )
        return {
            "logits_of": self.logits_of,
            "labels": self.names,
            "last_steps": (last,) if last else (),
            "threshold": self.threshold,
            "regressor": self.names is None,
        }

    def split(self) -> tuple[nn.Module, Frame]:
        """The layers after the affine steps, and the inputs that reach them."""
        origin, axes = self.frame.origin, self.frame.axes
        reach = _FAR / 2.0 ** np.frexp(abs(axes).max(1, keepdims=True))[1]
        base = np.where(axes.any(0), 0, origin)
        with self._explaining():
            rows = self._table(np.vstack([base, origin, base + reach * axes]), self.frame.held)
            near, start, *far = self._affine(rows)
            constants = near
            if np.isfinite(origin).all() and pipelines.all_affine(self.steps):
                (constants,) = self._affine(self._table(0 * origin[None], {}))
        if not np.isfinite(start).all():
            self.frame.require_numbers("and no step of the model replaces it")
        bulk = 2 * np.maximum(abs(constants), abs(near))
        axes = (far - near) / reach
        moved = replace(self.frame, origin=start, axes=axes, bulk=bulk, held={}, stored=False)
        layers: list[nn.Module] = []
        for index, weight in enumerate(getattr(self.predictor, "coefs_", ())):
            layer = nn.Linear(len(weight), weight.shape[1], device="meta")
            layer.weight = nn.Parameter(torch.tensor(weight.T, dtype=torch.float64))
            layer.bias = nn.Parameter(torch.tensor(self.predictor.intercepts_[index]).double())
            layers += (
                [nn.ReLU(), layer] if index and self.predictor.activation == "relu" else [layer]
            )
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
                raise HyperstripError(
                    f"this {kind_of(self.predictor)} gives several labels to a row"
                )
            scores = scores - self.threshold * (np.arange(scores.shape[1]) == 1)
            chosen = scores[predicted[:, None] == self.predictor.classes_]
            agrees &= (chosen >= scores.max(1) - 2 * slack[:, 0]).all()
        if not agrees:
            raise HyperstripError(
                f"the steps that were read do not reproduce the {kind_of(self.model)}'s predictions"
            )

    def _affine(self, rows: Any) -> Floats:
        rows = pipelines.transform(self.steps, rows)
        if not hasattr(self.predictor, "coefs_"):
            rows = self.predictor.decision_function(rows)
        elif rows.shape[1] != self.predictor.n_features_in_:
            raise ValueError(
                f"it takes {self.predictor.n_features_in_} features, not {rows.shape[1]}"
            )
        numbers = np.asarray(pipelines.dense(rows), np.float64)
        return numbers.reshape(len(numbers), -1)

    def unread(self) -> tuple[int, ...]:
        """The places of the row's values that no step reads."""
        places = self._table(np.arange(self.frame.origin.size, dtype=float)[None], {})
        return self.frame.places_but(pipelines.places_read(self.steps, places))

    def _table(self, inputs: Floats, held: Mapping[int, Any]) -> Any:
        """Named features go to the model's columns of the same names, in whatever order."""
        if not self.features:
            return _with_held(inputs, held).to_numpy(object if held else float)
        given = self.frame.features or self.features
        if len(given) != inputs.shape[1]:
            raise ValueError(f"it takes {len(given)} features, not {inputs.shape[1]}")
        missing = [name for name in self.features if name not in given]
        if missing and kind_of(next(iter(self.steps), None)) != "ColumnTransformer":
            raise ValueError(f"the row lacks {', '.join(missing)}")
        columns = [name for name in self.features if name in given]
        return _with_held(inputs, held).set_axis(list(given), axis=1)[columns]

    def _ask(self, method: str, inputs: Floats) -> Any:
        """The answer of the user's own estimator, to a table with the names of the user's row.

        scikit-learn refuses names that are out of order, so if `features` were misread, this
        fails. It cannot repeat the reader's mistake.
        """
        rows = _with_held(inputs, self.frame.held)
        if names := self.frame.features or self.features:
            rows = rows.set_axis(list(names), axis=1)
            rows = rows.filter(self.features) if self.features else rows
        else:
            rows = rows.to_numpy(copy=True)
        with self._explaining(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "X has feature names, but")
            return getattr(self.model, method)(rows)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except HyperstripError:
            raise
        except (ValueError, TypeError, KeyError, IndexError, AttributeError) as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise HyperstripError(
                f"the {kind_of(self.model)} fails: {cause}. {self.frame.cure}"
            ) from error


def _with_held(inputs: Floats, held: Mapping[int, Any]) -> pd.DataFrame:
    """A copy, since a scaler may work in place. A missing value may be that of a text column."""
    table = pd.DataFrame(inputs, copy=True)
    for place, value in held.items():
        column = [np.nan if value is pd.NA else value] * len(table)
        table[place] = pd.Series(column, dtype=object if pd.isna(value) is True else None)
    return table


def _logits_of(predictor: Any) -> str | None:
    """What turns its scores into probabilities, if that is a softmax or a sigmoid."""
    if hasattr(predictor, "out_activation_"):
        return {"softmax": "softmax", "logistic": "sigmoid"}.get(predictor.out_activation_)
    logistic = kind_of(predictor) in _LOGISTIC or getattr(predictor, "loss", None) == "log_loss"
    plain = (
        len(predictor.classes_) == 2 and getattr(predictor, "multi_class", None) != "multinomial"
    )
    return "sigmoid" if logistic and plain else None


def _threshold(model: Any, predictor: Any) -> float:
    """The score above which a classifier of two classes gives the second."""
    wrappers = (
        step for step in pipelines.unwrapped(model) if kind_of(step) in pipelines.THRESHOLDS
    )
    if (outer := next(wrappers, None)) is None:
        return 0.0
    if len(getattr(predictor, "classes_", ())) != 2:
        raise HyperstripError(f"a {kind_of(outer)} needs a classifier of two classes")
    if kind_of(outer) == "FixedThresholdClassifier":
        level, positive = outer.threshold, outer.pos_label
    else:  # scikit-learn has no public way to the class that was tuned for
        level, positive = outer.best_threshold_, outer._curve_scorer._get_pos_label()
    if outer.response_method != "decision_function" and hasattr(predictor, "predict_proba"):
        level = 0.5 if level == "auto" else level
        if _logits_of(predictor) is None or not 0 < level < 1:
            raise HyperstripError(
                f"the {kind_of(outer)} cuts the probability of a {kind_of(predictor)} at "
                f"{level:g}. That can be mapped only between 0 and 1, for a probability that is a "
                "sigmoid."
            )
        level = special.logit(level)
    level = 0.0 if level == "auto" else float(level)
    return -level if positive == predictor.classes_[0] else level


def _check_predictor(predictor: Any) -> None:
    kind = kind_of(predictor)
    if kind not in {*_LINEAR, "MLPClassifier", "MLPRegressor", "SVC"}:
        raise HyperstripError(
            f"{kind} cannot be mapped. Of scikit-learn's models, MLPClassifier, MLPRegressor and "
            "the linear classifiers can."
        )
    check_fitted(predictor)
    if kind == "SVC" and (predictor.kernel != "linear" or len(predictor.classes_) > 2):
        raise HyperstripError("SVC can be mapped only with a linear kernel and two classes")
    if kind.startswith("MLP"):
        if predictor.activation not in ("relu", "identity") and predictor.n_layers_ > 2:
            raise HyperstripError(
                f"{kind} applies {predictor.activation}, which is not piecewise linear"
            )
        if predictor.out_activation_ == "exp":
            raise HyperstripError(f"{kind} ends in exp, which is not piecewise linear")
        if predictor.out_activation_ == "logistic" and predictor.n_outputs_ > 1:
            raise HyperstripError(f"this {kind} gives several labels to a row")
