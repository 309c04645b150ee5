"""The processes that train, here or on a Dask cluster, and the task that a sweep hands them.

A task takes bytes and gives bytes, so no disk needs to be shared. A worker keeps a sweep's code
and data, and the runs that it is training.
"""

import io
import multiprocessing.connection
import os
import pickle
import signal
import sys
import sysconfig
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import cloudpickle

from hyperstrip.errors import HyperstripError
from hyperstrip.experiments import hardware, seeding
from hyperstrip.experiments.fingerprints import Fingerprints
from hyperstrip.experiments.own_code import UserCode, blaming, try_out
from hyperstrip.experiments.records import Checkpoint
from hyperstrip.experiments.spec import RunSpec
from hyperstrip.experiments.tasks import Setup, load_data
from hyperstrip.experiments.training import Run, train_in_turn


@dataclass(frozen=True)
class Workers:
    """Each has a name, so that a run can stay with the one that holds its model."""

    names: Callable[[], Sequence[str]]  # of those that there are now
    submit: Callable[..., Future[Any]]  # takes a name, a function and its arguments


def _call_now(_: str, function: Callable[..., Any], *args: Any) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_result(function(*args))
    return future


THIS_PROCESS = Workers(lambda: ["here"], _call_now)


@contextmanager
def local_workers(jobs: int) -> Iterator[Workers]:
    """Processes on this machine. Each starts with its first task."""
    # CUDA does not survive a fork, and multiprocessing's spawn would run a user's script again.
    from loky import ProcessPoolExecutor

    lifeline, held = multiprocessing.Pipe(duplex=False)
    # loky would take the data that a worker keeps for a leak, and replace it after every epoch.
    unlimited = {"LOKY_MAX_MEMORY_LEAK_SIZE": str(sys.maxsize)}
    options = {"initializer": _exit_when_closed, "initargs": (lifeline,), "env": unlimited}
    with ExitStack() as stack:
        pools = {
            str(n): stack.enter_context(ProcessPoolExecutor(1, **options)) for n in range(jobs)
        }
        try:
            yield Workers(lambda: list(pools), lambda name, *task: pools[name].submit(*task))
        except BrokenProcessPool as error:
            held.close()
            raise HyperstripError(
                "a training process died, perhaps for lack of memory. Run the sweep again, with "
                "fewer jobs; it resumes from its checkpoints."
            ) from error
        except BaseException:
            held.close()  # or the pools would wait for the epochs under way
            raise


@contextmanager
def cluster_workers(address: str) -> Iterator[Workers]:
    """Those of a Dask scheduler. If the named one has gone, a task goes to another."""
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise HyperstripError("--scheduler needs Dask: pip install distributed") from None
    try:
        client = Client(address.strip(), set_as_default=False)
    except (OSError, ValueError) as error:
        raise HyperstripError(f"no Dask scheduler answers at {address}: {error}") from error

    def submit(name: str, *task: Any) -> Future[Any]:
        where = {"workers": [name], "allow_other_workers": True} if name else {}
        return client.get_executor(pure=False, **where).submit(*task)

    with client:
        try:
            yield Workers(lambda: list(client.nthreads()) or [""], submit)
        except (KilledWorker, CancelledError) as error:
            raise HyperstripError(
                f"the cluster gave a task up ({error}). Run the sweep again; it resumes from its "
                "checkpoints."
            ) from error


def _exit_when_closed(lifeline: Any) -> None:
    """End this worker when the sweep ends, even if the sweep was killed outright."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        multiprocessing.connection.wait([lifeline])
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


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
    user_code: UserCode | None = None
    runs: dict[RunSpec, tuple[Run, bytes]] = field(default_factory=dict)  # with the last checkpoint


@lru_cache(maxsize=4)  # a cluster's worker may serve several sweeps, and outlives them
def _kept_for(sweep: str) -> _Kept:
    return _Kept()


def forget(sweep: str) -> None:
    kept = _kept_for(sweep)
    kept.user_code, kept.runs = None, {}


def _unpacked(user_code: UserCode | bytes) -> UserCode:
    with blaming("on a worker, loading your code and data"):
        return pickle.loads(user_code) if isinstance(user_code, bytes) else user_code


def try_kinds(
    user_code: UserCode | bytes, kinds: Iterable[RunSpec], device: str
) -> list[Fingerprints]:
    hardware.find_device(device)
    user_code = _unpacked(user_code)
    return [try_out(user_code, kind, device) for kind in kinds]


#: Short epochs go on for this long, since a checkpoint would take more time than they do.
_SECONDS_A_CHECKPOINT = 1


def advance(orders: Sequence[Order], user_code: UserCode | bytes | None) -> list[bytes] | None:
    """Each run's next checkpoint; or None, if this worker still lacks the sweep's code and data."""
    kept = _kept_for(orders[0].sweep)
    if kept.user_code is None:
        if user_code is None:
            return None
        kept.user_code = _unpacked(user_code)
    runs = [_run_for(order, kept.runs, kept.user_code) for order in orders]
    deadline, checkpoints = time.monotonic() + _SECONDS_A_CHECKPOINT, train_in_turn(runs)
    while all(c.record.status == "running" for c in checkpoints) and time.monotonic() < deadline:
        checkpoints = train_in_turn(runs)
    states = []
    for order, run, checkpoint in zip(orders, runs, checkpoints, strict=True):
        record = replace(checkpoint.record, fingerprints=order.fingerprints)
        states.append(replace(checkpoint, record=record).to_bytes())
        if record.status == "running":
            kept.runs[order.spec] = run, states[-1]
    return states


def _run_for(order: Order, kept: dict[RunSpec, tuple[Run, bytes]], user_code: UserCode) -> Run:
    """The one that this worker has kept, unless the order goes on from another checkpoint."""
    spec = order.spec
    run, state = kept.pop(spec, (None, None))
    if run and state == order.state:
        return run
    data = load_data(user_code.tasks[spec.dataset], spec.backbone, order.setup, spec.image_scale)
    return Run(spec, data, Checkpoint.from_bytes(order.state) if order.state else None, user_code)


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
