"""Everything that decides a training run. It names a user's code, and never imports it."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from hyperstrip.activations import BENCHMARKED, activation, canonical_name, changed_options
from hyperstrip.errors import HyperstripError
from hyperstrip.models import CIFAR10_RECIPE, PAPER, WIDTHS
from hyperstrip.support import parsing

BACKBONES, OPTIMIZERS = ("resnet18", "vgg16", "vgg19"), ("adam", "sgd")
SEEDS = (0, 1, 2, 3, 4)
#: What a run has unless its name says otherwise. A user's data gets the defaults of `tuning.py`.
#: Record names depend on these values and on their order, so they never change.
SHARED: dict[str, Any] = {
    "epochs": PAPER["epochs"],
    "learning_rate": PAPER["learning_rate"],
    "dropout": 0.5,
    "feature_scale": 1.0,
    "validation_fraction": 0.0,
    "batch_size": 32,
    "backbone": None,
    "image_scale": 1.0,
    "trunk_activation": "relu",
    "optimizer": PAPER["optimizer"],
    "model": None,
    "standardise": False,
    "tuned": False,
}
#: Each data set's defaults. Imagenette's are those of the ResNet, and not of Tables 5 to 7.
PROTOCOL: dict[str, dict[str, Any]] = {
    "cifar10": SHARED | CIFAR10_RECIPE,
    "imagenette": SHARED | {"backbone": "resnet18"},
}
MAX_WIDTH, MAX_RUNS = 4096, 10_000
_NAME = r"\w[\w.+ -]{0,59}"  # that can be part of a file's name
_OF_THE_BOOKS_MODEL = ("dropout", "feature_scale", "trunk_activation", "standardise")


def is_own(name: str | None) -> bool:
    """A user's things are named ``module:name``, or ``own:name`` if they were handed over."""
    return ":" in str(name)


def own_name(name: str, what: str) -> str:
    if not re.fullmatch(rf"\w[\w.]*:{_NAME}", text := str(name).strip()):
        raise HyperstripError(
            f"{what} {name!r} must be module:name, such as mine:Bump; a name may hold letters, "
            "digits, spaces and . + - _"
        )
    return text


def handed_over(label: Any) -> str:
    """The name in specs of what a user has handed over under this label, which may be any text."""
    text = str(label)
    if re.fullmatch(_NAME, text) and text == text.strip():
        return f"own:{text}"
    digest = hashlib.sha256(ascii(text).encode()).hexdigest()[:8]
    return "own:" + "-".join([*re.findall(r"\w+", text[:20]), digest])


def activation_name(name: str, what: str = "activation") -> str:
    return own_name(name, what) if is_own(name) else canonical_name(name, what)


def dataset_name(name: str) -> str:
    return (
        own_name(name, "data set") if is_own(name) else parsing.choice(name, "data set", PROTOCOL)
    )


@dataclass(frozen=True)
class RunSpec:
    """One run. A field left at None takes the protocol's value for the data set.

    A field added later needs a default that means the earlier behaviour, so that stored
    records still count.
    """

    dataset: str
    activation: str
    width: int
    seed: int
    options: Mapping[str, float | bool] = field(default_factory=dict, hash=False)
    epochs: int = None  # type: ignore[assignment]
    batch_size: int = None  # type: ignore[assignment]
    learning_rate: float = None  # type: ignore[assignment]
    dropout: float = None  # type: ignore[assignment]
    backbone: str | None = None
    feature_scale: float = None  # type: ignore[assignment]
    validation_fraction: float = None  # type: ignore[assignment]
    trunk_activation: str = None  # type: ignore[assignment]
    optimizer: str = None  # type: ignore[assignment]
    model: str | None = None
    standardise: bool = False
    #: Whether it is one of a search over learning rates.
    tuned: bool = False
    #: A factor on the normalised images that the backbone reads.
    image_scale: float = 1.0

    def __post_init__(self) -> None:
        dataset, name = dataset_name(self.dataset), activation_name(self.activation)
        protocol = PROTOCOL.get(dataset, SHARED)
        given = protocol | {k: v for k, v in vars(self).items() if v is not None}
        backbone, model = given["backbone"], given["model"]
        image_scale = parsing.positive(given["image_scale"], "image_scale")
        if protocol["backbone"] is None and (backbone is not None or image_scale != 1):
            raise HyperstripError(
                f"{dataset} has no pretrained features: leave backbone and image_scale out"
            )
        vars(self).update(
            dataset=dataset,
            activation=name,
            options=dict(sorted(_options(name, self.options).items())),
            width=parsing.whole(self.width, "width", least=1, most=MAX_WIDTH),
            seed=parsing.whole(self.seed, "seed"),
            epochs=parsing.count(given["epochs"], "epochs"),
            batch_size=parsing.count(given["batch_size"], "batch_size"),
            learning_rate=parsing.positive(given["learning_rate"], "learning_rate"),
            dropout=parsing.share(given["dropout"], "dropout"),
            backbone=None if backbone is None else parsing.choice(backbone, "backbone", BACKBONES),
            feature_scale=parsing.positive(given["feature_scale"], "feature_scale"),
            validation_fraction=parsing.share(given["validation_fraction"], "validation_fraction"),
            trunk_activation=activation_name(given["trunk_activation"], "trunk_activation"),
            optimizer=parsing.choice(given["optimizer"], "optimizer", OPTIMIZERS),
            model=None if model is None else own_name(model, "model"),
            standardise=parsing.flag(given["standardise"], "standardise"),
            tuned=parsing.flag(given["tuned"], "tuned"),
            image_scale=image_scale,
        )
        if self.backbone and self.trunk_activation != "relu":
            raise HyperstripError(
                f"the model for {dataset} has no convolutions: leave trunk_activation out"
            )
        if self.tuned and not self.validation_fraction:
            raise HyperstripError(
                "a learning rate is chosen on validation data. Give a validation_fraction above 0, "
                "or one learning_rate."
            )
        for setting in _OF_THE_BOOKS_MODEL if model else ():
            if getattr(self, setting) != protocol[setting]:
                raise HyperstripError(f"{setting} is a part of the book's model, not of {model}")

    @property
    def changes(self) -> dict[str, Any]:
        """The options and settings that differ from the protocol."""
        settings, protocol = asdict(self), PROTOCOL.get(self.dataset, SHARED)
        return dict(self.options) | {k: settings[k] for k in protocol if settings[k] != protocol[k]}

    @property
    def own(self) -> bool:
        return any(map(is_own, (self.dataset, self.activation, self.trunk_activation, self.model)))

    @property
    def folder(self) -> str:
        return _file_name(self.dataset)

    @property
    def name(self) -> str:
        """The stem of the run's files, such as ``cone_width=10_seed=0_dropout=0``."""
        parts = {"width": self.width, "seed": self.seed} | self.changes
        words = (f"{k.replace('_', '-')}={str(v).removesuffix('.0')}" for k, v in parts.items())
        return _file_name("_".join([self.activation, *words]))


def _file_name(text: str) -> str:
    return text.replace(":", "@").lower()  # Windows allows no colon, and ignores case


def _options(name: str, options: Mapping[str, Any]) -> dict[str, float | bool]:
    if not is_own(name):
        changed = changed_options(name, dict(options))
        activation(name, **changed)  # refuses an option's bad value
        return changed
    changed = {}
    for key, value in options.items():
        if not key.isidentifier() or key in RunSpec.__dataclass_fields__:
            raise HyperstripError(f"{key!r} cannot be the name of an activation's option")
        convert = parsing.flag if str(value).lower() in ("true", "false") else parsing.number
        changed[key] = convert(value, key)
    return changed


def grid(
    dataset: str,
    activations: Sequence[str] = BENCHMARKED,
    widths: Sequence[int] = WIDTHS,
    seeds: Sequence[int] = SEEDS,
    rates: Sequence[float] = (),
    **settings: Any,
) -> list[RunSpec]:
    """Every combination, seed by seed, so that the first part is already a fair table.

    With `rates`, the runs make a search over those learning rates.
    """
    searched: list[Any] = [{"learning_rate": rate, "tuned": True} for rate in rates] or [{}]
    if (runs := len(activations) * len(widths) * len(seeds) * len(searched)) > MAX_RUNS:
        raise HyperstripError(f"that is {runs:,} runs, and a sweep takes at most {MAX_RUNS:,}")
    specs = (
        RunSpec(dataset, activation, width, seed, **settings | rate)
        for seed in seeds
        for rate in searched
        for width in widths
        for activation in activations
    )
    return list(dict.fromkeys(specs))
