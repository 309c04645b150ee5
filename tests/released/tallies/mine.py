"""A user's tables. The records beside this file were trained on them by 21f39ce."""

import numpy as np
import pandas as pd


def _table():
    X = pd.DataFrame((np.arange(600) * 37 % 211).reshape(200, 3) / 64 - 1.5, columns=list("abc"))
    return X, np.where(X["a"] * X["b"] > 0.1, "yes", "no")


def load():
    X, y = _table()
    return (X[:120], y[:120]), (X[120:], y[120:])


def repeated():
    """Each test row stands twice."""
    train, (X, y) = load()
    return train, (pd.concat([X, X]), np.tile(y, 2))


def timed():
    """Its first column holds Unix times, which float32 cannot tell apart."""
    return tuple((X.assign(a=1.7e9 + 16 * X["a"]), y) for X, y in load())
