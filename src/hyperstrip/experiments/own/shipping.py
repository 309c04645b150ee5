"""A user's code and data on their way to a worker."""

import io
import pickle
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cloudpickle

from hyperstrip.experiments import hardware, seeding
from hyperstrip.experiments.own.code import UserCode, blaming
from hyperstrip.experiments.own.fingerprints import Fingerprints
from hyperstrip.experiments.own.trials import try_all
from hyperstrip.experiments.spec import RunSpec


def _global_generator(number: int) -> Any:
    return seeding.GLOBAL_GENERATORS[number]


class _Pickler(cloudpickle.Pickler):
    """A global generator stands for the worker's own, since no run would seed a copy."""

    def reducer_override(self, value: Any) -> Any:
        for number, generator in enumerate(seeding.GLOBAL_GENERATORS):
            if value is generator:
                return _global_generator, (number,)
        return super().reducer_override(value)


def pack(user_code: UserCode) -> bytes:
    """Modules in the working directory, or beside the user's code, travel whole.

    A worker may lack them, or find that they have been edited since.
    """
    homes = {Path.cwd()}
    for code in user_code.factories.values():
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
        module
        for module in local
        if module.__name__ not in cloudpickle.list_registry_pickle_by_value()
    ]
    try:
        for module in local:
            cloudpickle.register_pickle_by_value(module)
        with blaming("several jobs need your code and data pickled, which"):
            _Pickler(buffer := io.BytesIO()).dump(UserCode(user_code.factories, user_code.data))
            return buffer.getvalue()
    finally:
        for module in local:
            cloudpickle.unregister_pickle_by_value(module)


def _file_of(module: Any) -> list[Path]:
    name = vars(module).get("__file__") if hasattr(module, "__dict__") else None
    return [Path(str(name))] if str(name).endswith(".py") and Path(str(name)).is_absolute() else []


def unpacked(user_code: UserCode | bytes) -> UserCode:
    with blaming("on a worker, loading your code and data"):
        return pickle.loads(user_code) if isinstance(user_code, bytes) else user_code


def try_kinds(
    user_code: UserCode | bytes, kinds: Sequence[RunSpec], device: str
) -> list[Fingerprints]:
    hardware.find_device(device)
    return try_all(unpacked(user_code), kinds, device)
