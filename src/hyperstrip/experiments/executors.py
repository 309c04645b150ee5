"""Where a sweep's tasks run: in this process, in local ones, or on a Dask cluster."""

import multiprocessing.connection
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, Future
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import Any

from hyperstrip.errors import HyperstripError


class _InlineExecutor(Executor):
    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(function(*args, **kwargs))
        return future


@contextmanager
def local_executor(jobs: int) -> Iterator[tuple[Executor, Callable[[], int]]]:
    """An executor on this machine, and a way to ask how many tasks it runs at a time."""
    if jobs == 1:
        yield _InlineExecutor(), lambda: 1
        return
    # CUDA does not survive a fork, and multiprocessing's spawn would run a user's script again.
    from loky import ProcessPoolExecutor

    lifeline, held = multiprocessing.Pipe(duplex=False)
    # loky would take the data that a worker keeps for a leak, and replace it after every epoch.
    unlimited = {"LOKY_MAX_MEMORY_LEAK_SIZE": str(sys.maxsize)}
    with ProcessPoolExecutor(
        jobs, initializer=_exit_when_closed, initargs=(lifeline,), env=unlimited
    ) as pool:
        try:
            yield pool, lambda: jobs
        except BrokenProcessPool as error:
            raise HyperstripError(
                "a training process died, perhaps for lack of memory. Run the sweep again, with "
                "fewer jobs; it resumes from its checkpoints."
            ) from error
        except BaseException:
            held.close()  # or the pool would wait for the epochs under way
            raise


@contextmanager
def cluster_executor(address: str) -> Iterator[tuple[Executor, Callable[[], int]]]:
    """An executor on a Dask scheduler, and a way to ask how many workers it has now."""
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise HyperstripError("--scheduler needs Dask: pip install distributed") from None
    try:
        client = Client(address.strip(), set_as_default=False)
    except (OSError, ValueError) as error:
        raise HyperstripError(f"no Dask scheduler answers at {address}: {error}") from error
    with client:
        try:
            yield client.get_executor(pure=False), lambda: max(1, len(client.nthreads()))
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
