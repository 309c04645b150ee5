"""A real table, and a classifier fitted to it."""

from functools import cache

from sklearn.datasets import load_wine
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import hyperstrip as hs

X, CODES = load_wine(return_X_y=True, as_frame=True)
Y = CODES.map({0: "barolo", 1: "grignolino", 2: "barbera"})
BOX = ((11, 15), (250, 1700))
PLANE = hs.Plane.of_features(X.median(), "alcohol", "proline")


def mlp(**options):
    return MLPClassifier((12, 8), solver="lbfgs", max_iter=60, random_state=0, **options)


@cache
def pipeline():
    return make_pipeline(StandardScaler(), mlp()).fit(X, Y)


@cache
def skeleton():
    return hs.skelex(pipeline(), BOX, plane=PLANE)


def rows_at(points):
    return X.iloc[[0] * len(points)].astype(float) * 0 + PLANE.embed(points)
