"""Where a sweep's tasks run: in this process or in local ones."""

import multiprocessing.connection
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor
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
def local_executor(jobs: int) -> Iterator[Executor]:
    if jobs == 1:
        yield _InlineExecutor()
        return
    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
    lifeline, held = context.Pipe(duplex=False)
    with ProcessPoolExecutor(jobs, context, _exit_when_closed, (lifeline,)) as pool:
        try:
            yield pool
        except BrokenProcessPool as error:
            raise HyperstripError(
                "a training process died, perhaps for lack of memory. Run the sweep again, with "
                "fewer jobs; it resumes from its checkpoints."
            ) from error
        except BaseException:
            held.close()  # or the pool would wait for the epochs under way
            raise


def _exit_when_closed(lifeline: Any) -> None:
    """End this worker when the sweep ends, even if the sweep was killed outright."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        multiprocessing.connection.wait([lifeline])
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
