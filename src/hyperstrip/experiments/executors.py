"""Where a sweep's tasks run: in this process, in local ones, or on a Dask cluster."""

import multiprocessing.connection
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from hyperstrip.errors import HyperstripError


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
