import numpy as np
import pytest

from hyperstrip import HyperstripError
from hyperstrip.support import parsing


@pytest.mark.parametrize(
    "typed",
    ["10,32", "[10, 32]", "10 32", "(10;32,)", ["10,", "32"], [10.0, 32], np.array([10, 32])],
)
def test_lists(typed):
    assert parsing.items(typed, "widths", parsing.count) == [10, 32]


@pytest.mark.parametrize(
    "typed", ["-1,1,0,2", "((-1, 1), (0, 2))", "−1 1 0 2e0", [[-1, 1], [0, 2]]]
)
def test_boxes(typed):
    assert parsing.box(typed, "box") == ((-1, 1), (0, 2))


@pytest.mark.parametrize("typed", ["false", "FALSE", " no", 0, False])
def test_false(typed):
    assert parsing.flag(typed, "retrain") is False


@pytest.mark.parametrize(
    "typed", ['cat,"dog, big"', ' cat , "dog, big"', "['cat', 'dog, big']", ["cat", "dog, big"]]
)
def test_names(typed):
    assert parsing.names(typed, "names") == ["cat", "dog, big"]


@pytest.mark.parametrize(
    ("convert", "typed"),
    [
        (parsing.flag, "maybe"),
        (parsing.number, "1/0"),
        (parsing.number, "nan"),
        (parsing.number, "0,5"),
        (parsing.count, 2.5),
        (parsing.count, 0),
        (parsing.count, True),
        (parsing.share, 1),
        (parsing.box, "0,1,2"),
        (parsing.vector, ""),
    ],
)
def test_a_refusal_names_the_argument(convert, typed):
    with pytest.raises(HyperstripError, match="^it "):
        convert(typed, "it")


def test_a_vector_file_is_never_unpickled(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}], dtype=object))
    with pytest.raises(HyperstripError, match="not a .npy file of numbers"):
        parsing.vector(str(tmp_path / "objects.npy"), "u")
