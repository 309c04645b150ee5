"""The task that a sweep hands out: bytes in, bytes out, so no disk needs to be shared.

A worker keeps a sweep's kit, and the runs that it is training.
"""

import pickle
import sys
import sysconfig
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import cloudpickle

from hyperstrip.experiments import hardware
from hyperstrip.experiments.checkpoints import Checkpoint
from hyperstrip.experiments.fingerprints import Fingerprints
from hyperstrip.experiments.kit import Kit, blaming
from hyperstrip.experiments.spec import RunSpec
from hyperstrip.experiments.tasks import Setup, load_data
from hyperstrip.experiments.training import Run
from hyperstrip.experiments.trials import try_out


@dataclass(frozen=True)
class Order:
    """Train this run's next epoch."""

    sweep: str
    spec: RunSpec
    setup: Setup
    fingerprints: Fingerprints
    state: bytes | None


@dataclass
class _Kept:
    kit: Kit | None = None
    runs: dict[RunSpec, tuple[Run, bytes]] = field(default_factory=dict)  # with the last checkpoint


@lru_cache(maxsize=4)  # a cluster's worker may serve several sweeps, and outlives them
def _kept_for(sweep: str) -> _Kept:
    return _Kept()


def forget(sweep: str) -> None:
    kept = _kept_for(sweep)
    kept.kit, kept.runs = None, {}


def _unpacked(kit: Kit | bytes) -> Kit:
    with blaming("on a worker, loading your code and data"):
        return pickle.loads(kit) if isinstance(kit, bytes) else kit


def try_kinds(kit: Kit | bytes, kinds: Iterable[RunSpec], device: str) -> list[Fingerprints]:
    hardware.find_device(device)
    kit = _unpacked(kit)
    return [try_out(kit, kind, device) for kind in kinds]


def advance(order: Order, kit: Kit | bytes | None) -> bytes | None:
    """The next checkpoint; or None, if this worker has not been sent the sweep's kit yet."""
    kept, spec = _kept_for(order.sweep), order.spec
    if kept.kit is None:
        if kit is None:
            return None
        kept.kit = _unpacked(kit)
    run, state = kept.runs.pop(spec, (None, None))
    if run is None or state != order.state:
        with hardware.plain_float32(), hardware.explaining_a_full_gpu():
            data = load_data(kept.kit.tasks[spec.dataset], spec.backbone, order.setup)
        run = Run(spec, data, Checkpoint.from_bytes(order.state) if order.state else None, kept.kit)
    checkpoint = run.train_epoch()
    record = replace(checkpoint.record, fingerprints=order.fingerprints)
    state = replace(checkpoint, record=record).to_bytes()
    if record.status == "running":
        kept.runs[spec] = run, state
    return state


def pack(kit: Kit) -> bytes:
    """Modules in the working directory, or beside the user's code, travel whole.

    A worker may lack them, or find that they have been edited since.
    """
    homes = {Path.cwd()}
    for code in kit.code.values():
        homes |= {
            path.parent for path in _file_of(sys.modules.get(getattr(code, "__module__", "")))
        }
    installed = [Path(path).resolve() for path in sysconfig.get_paths().values()]
    local = [
        module
        for name, module in list(sys.modules.items())
        for path in _file_of(module)
        if name == module.__name__ != "__main__" and name.partition(".")[0] != "hyperstrip"
        if any(path.is_relative_to(home) for home in homes)
        if "site-packages" not in path.parts and not any(map(path.is_relative_to, installed[:4]))
    ]
    local = [
        own for own in local if own.__name__ not in cloudpickle.list_registry_pickle_by_value()
    ]
    try:
        for module in local:
            cloudpickle.register_pickle_by_value(module)
        with blaming("several jobs need your code and data pickled, which"):
            return cloudpickle.dumps(Kit(kit.code, kit.data))
    finally:
        for module in local:
            cloudpickle.unregister_pickle_by_value(module)


def _file_of(module: Any) -> list[Path]:
    name = vars(module).get("__file__") if hasattr(module, "__dict__") else None
    return [Path(str(name))] if str(name).endswith(".py") and Path(str(name)).is_absolute() else []
