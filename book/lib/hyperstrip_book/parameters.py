"""The chapters' papermill parameters. A name means the same in every chapter."""

import ast
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from hyperstrip.activations import canonical_name
from hyperstrip.errors import HyperstripError
from hyperstrip.experiments.hardware import find_device
from hyperstrip.experiments.spec import BACKBONES
from hyperstrip.support import parsing

Converter = Callable[[Any, str], Any]


def _list_of(convert: Converter) -> Converter:
    return partial(parsing.items, convert=convert)


def _set_of(convert: Converter) -> Converter:
    return lambda value, name: list(dict.fromkeys(parsing.items(value, name, convert)))


def _optional(convert: Converter) -> Converter:
    def converted(value: Any, name: str) -> Any:
        return None if str(value).strip().lower() in ("none", "") else convert(value, name)

    return converted


def _up_to(most: int) -> Converter:
    return partial(parsing.whole, least=1, most=most)


def _widths(value: Any, name: str) -> list[int]:
    return [_up_to(4096)(width, name) for width in parsing.wholes(value, name)]


def _path(value: Any, name: str) -> Path:
    return Path(str(value)).expanduser()


def _model(value: Any, name: str) -> Any:
    return _path(value, name) if isinstance(value, str) else value


_numbers = _list_of(parsing.number)

PARAMETERS: dict[str, tuple[Converter, str]] = {
    "retrain": (parsing.flag, "compute again what the book stores: runs, networks or timings"),
    "device": (lambda value, name: str(find_device(value, name)), "`cpu`, `cuda` or `cuda:N`"),
    "runs_dir": (_optional(_path), "the folder to read, or where `retrain` writes (`./runs`)"),
    "data_dir": (_optional(_path), "the folder of the image data sets (`data/raw`)"),
    "download": (parsing.flag, "fetch a missing data set"),
    "jobs": (_up_to(256), "runs at a time, each in a process of its own"),
    "widths": (_widths, "numbers of neurons"),
    "seeds": (parsing.wholes, "the seeds of the benchmark runs"),
    "fresh_seeds": (parsing.wholes, "the seeds that confirm Imagenette's controls"),
    "epochs": (parsing.count, "epochs of each benchmark run"),
    "backbone": (partial(parsing.choice, known=BACKBONES), "`resnet18` or `vgg19`"),
    "target": (parsing.share, "the test accuracy to which training speed is measured"),
    "trials": (_up_to(1000), "how many seeds a study of small networks uses, at most 1,000"),
    "first_seed": (
        parsing.whole,
        "the first of those seeds; past the stored ones, it needs `retrain`",
    ),
    "seed": (
        _optional(parsing.whole),
        "the seed of the network that is drawn; by default the first",
    ),
    "activations": (_set_of(canonical_name), "the activations to draw"),
    "betas": (_set_of(parsing.positive), "exponents of the parameterized cone"),
    "points": (_up_to(10**7), "how many random points are classified, at most 10,000,000"),
    "planes": (_up_to(20), "how many planes through CIFAR-10 test images, at most 20"),
    "lines": (partial(parsing.whole, least=2, most=1000), "how many lines between test images"),
    "model": (_optional(_model), "an ONNX file; the book's example if left out"),
    "box": (parsing.box, "`x0,x1,y0,y1`"),
    "origin": (
        _optional(parsing.vector),
        "a plane's origin, for a model with more than two inputs",
    ),
    "u": (_optional(parsing.vector), "the plane's first direction"),
    "v": (_optional(parsing.vector), "the plane's second direction"),
    "names": (_optional(parsing.names), "the classes' names, between commas"),
    "point": (_optional(_numbers), "`x,y` to measure from, inside the box"),
}


#: The book's values, which a test compares with each chapter's own cell.
_DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(("runs_dir", "data_dir", "seed", "names", "point", "origin", "u", "v")),
    **{"retrain": False, "download": False, "device": "cpu", "jobs": 1, "backbone": "resnet18"},
    **{
        "widths": "10, 32, 64",
        "seeds": "0-4",
        "fresh_seeds": "5-19",
        "epochs": 30,
        "trials": 20,
        "first_seed": 0,
    },
    **{"points": 1_000_000, "planes": 3, "lines": 50, "betas": "0.5, 1, 2, 4"},
    "activations": "relu, cone, parabolic-cone, sigmoid, tanh",
    **{"model": "data/networks/example.onnx", "box": "0, 26, 0, 26"},
}
_OWN_DEFAULTS: dict[str, dict[str, Any]] = {
    "xor": {"trials": 200},
    "two_strips": {"trials": 100},
    "cifar10": {"target": 0.5},
    "imagenette": {"target": 0.8},
    "skeletons": {"seed": 2},
    "scaling": {"widths": "8, 16, 32, 64", "trials": 5},
    "cone_skeletons": {"widths": "3, 5, 10, 20"},
    "your_own_activation": {"epochs": 15},
}


def changed_parameters(p: SimpleNamespace, chapter: str) -> dict[str, Any]:
    book = vars(read_parameters(_DEFAULTS | _OWN_DEFAULTS.get(chapter, {})))
    return {name: value for name, value in vars(p).items() if value != book[name]}


def read_parameters(namespace: dict[str, Any]) -> SimpleNamespace:
    """The parameters in a notebook's globals(), checked and converted.

    papermill itself only warns of an unknown name, and passes `false` or `10,32` as text.
    """
    cells = namespace.get("In", [])
    for defaults, injected in zip(cells, cells[1:], strict=False):
        if injected.startswith("# Parameters\n"):  # the cell that papermill adds
            known = _assigned(defaults)
            if unknown := [name for name in _assigned(injected) if name not in known]:
                raise HyperstripError(
                    f"unknown parameter {', '.join(unknown)}; this chapter takes {', '.join(known)}"
                )
    given = (name for name in PARAMETERS if name in namespace)
    return SimpleNamespace(**{name: PARAMETERS[name][0](namespace[name], name) for name in given})


def _assigned(source: str) -> list[str]:
    statements = (node for node in ast.parse(source).body if isinstance(node, ast.Assign))
    return [ast.unparse(statement.targets[0]) for statement in statements]
