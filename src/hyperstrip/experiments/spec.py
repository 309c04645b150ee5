"""Everything that decides a training run."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from hyperstrip import activations, parsing
from hyperstrip.errors import HyperstripError

BACKBONES = ("resnet18", "vgg19")
MAX_WIDTH = 4096

_SHARED = {
    "epochs": 30,
    "learning_rate": 1e-4,
    "dropout": 0.5,
    "feature_scale": 1.0,
    "validation_fraction": 0.0,
}
#: The settings behind the book's tables. Record names depend on them, so they never change.
PROTOCOL: dict[str, dict[str, Any]] = {
    "cifar10": _SHARED | {"batch_size": 64, "backbone": None},
    "imagenette": _SHARED | {"batch_size": 32, "backbone": "resnet18"},
}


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

    def __post_init__(self) -> None:
        dataset = parsing.choice(self.dataset, "data set", PROTOCOL)
        given = PROTOCOL[dataset] | {k: v for k, v in vars(self).items() if v is not None}
        name = activations.canonical_name(self.activation)
        options = activations.changed_options(name, dict(self.options))
        activations.activation(name, **options)  # refuses an option's bad value
        backbone = given["backbone"]
        if backbone is not None and dataset != "imagenette":
            raise HyperstripError(f"{dataset} trains its own convolutions: leave backbone out")
        vars(self).update(
            dataset=dataset,
            activation=name,
            options=dict(sorted(options.items())),
            width=parsing.whole(self.width, "width", least=1, most=MAX_WIDTH),
            seed=parsing.whole(self.seed, "seed"),
            epochs=parsing.count(given["epochs"], "epochs"),
            batch_size=parsing.count(given["batch_size"], "batch_size"),
            learning_rate=parsing.positive(given["learning_rate"], "learning_rate"),
            dropout=parsing.share(given["dropout"], "dropout"),
            backbone=None if backbone is None else parsing.choice(backbone, "backbone", BACKBONES),
            feature_scale=parsing.positive(given["feature_scale"], "feature_scale"),
            validation_fraction=parsing.share(given["validation_fraction"], "validation_fraction"),
        )

    @property
    def changes(self) -> dict[str, Any]:
        """The options and settings that differ from the protocol."""
        settings = asdict(self)
        protocol = PROTOCOL[self.dataset]
        return dict(self.options) | {k: settings[k] for k in protocol if settings[k] != protocol[k]}

    @property
    def name(self) -> str:
        """The stem of the run's files, such as ``cone_width=10_seed=0_dropout=0``."""
        parts = {"width": self.width, "seed": self.seed} | self.changes
        words = (f"{k.replace('_', '-')}={str(v).removesuffix('.0')}" for k, v in parts.items())
        return "_".join([self.activation, *words]).lower()
