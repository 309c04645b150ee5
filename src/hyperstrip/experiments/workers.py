"""The processes that train, here or on a Dask cluster, and the task that a sweep hands them.

A task takes bytes and gives bytes, so no disk needs to be shared. A worker keeps a sweep's code
and data, and the runs that it is training.
"""

import multiprocessing.connection
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from hyperstrip.errors import HyperstripError
from hyperstrip.experiments.building import Builder
from hyperstrip.experiments.own.fingerprints import Fingerprints
from hyperstrip.experiments.own.shipping import unpacked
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
    builder: Builder | None = None
    runs: dict[RunSpec, tuple[Run, bytes]] = field(default_factory=dict)  # with the last checkpoint


@lru_cache(maxsize=4)  # a cluster's worker may serve several sweeps, and outlives them
def _kept_for(sweep: str) -> _Kept:
    return _Kept()


def forget(sweep: str) -> None:
    kept = _kept_for(sweep)
    kept.builder, kept.runs = None, {}


#: Short epochs go on for this long, since a checkpoint would take more time than they do.
_SECONDS_A_CHECKPOINT = 1


def advance(orders: Sequence[Order], builder: Builder | bytes | None) -> list[bytes] | None:
    """Each run's next checkpoint; or None, if this worker still lacks the sweep's code and data."""
    kept = _kept_for(orders[0].sweep)
    if kept.builder is None:
        if builder is None:
            return None
        kept.builder = unpacked(builder) if isinstance(builder, bytes) else builder
    runs = [_run_for(order, kept.runs, kept.builder) for order in orders]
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


def _run_for(order: Order, kept: dict[RunSpec, tuple[Run, bytes]], builder: Builder) -> Run:
    """The one that this worker has kept, unless the order goes on from another checkpoint."""
    spec = order.spec
    run, state = kept.pop(spec, (None, None))
    if run and state == order.state:
        return run
    data = load_data(builder.tasks[spec.dataset], spec.backbone, order.setup, spec.image_scale)
    return Run(spec, data, Checkpoint.from_bytes(order.state) if order.state else None, builder)
