"""Train the runs that have no record yet.

Workers only compute. This process holds a lock on each run that it has taken up, and
writes its checkpoint after every epoch and its record at the end.
"""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock, Timeout
from tqdm import tqdm

from hyperstrip import parsing
from hyperstrip.experiments.checkpoints import Checkpoint, checkpoint_path, read_checkpoint
from hyperstrip.experiments.executors import cluster_executor, local_executor
from hyperstrip.experiments.hardware import device_name, find_device
from hyperstrip.experiments.records import Record, find_records, record_path, write_record
from hyperstrip.experiments.spec import RunSpec
from hyperstrip.experiments.worker import Setup, advance
from hyperstrip.files import write_atomically


def sweep(
    specs: Iterable[RunSpec],
    runs_dir: str | Path = "runs",
    *,
    data_dir: str | Path | None = None,
    device: str = "cpu",
    download: bool = False,
    jobs: int = 1,
    scheduler: str | None = None,
    progress: bool = True,
) -> list[Record]:
    """The records of these runs, training in the given order those that have none.

    With a Dask `scheduler`, the device and the data folder are each worker's own.
    """
    specs, runs_dir = list(dict.fromkeys(specs)), Path(runs_dir).expanduser()
    jobs = parsing.count(jobs, "jobs")
    setup = Setup(data_dir, device_name(device), download)
    if not scheduler:
        find_device(device)
    recorded = {record.spec for record in find_records(runs_dir, specs)}
    owed = [spec for spec in specs if spec not in recorded]
    if owed:
        pool = cluster_executor(scheduler) if scheduler else local_executor(min(jobs, len(owed)))
        with pool as (executor, slots), _Sweep(owed, runs_dir, progress) as work:
            work.run(executor, slots, setup)
    return find_records(runs_dir, specs)


class _Sweep(ExitStack):
    def __init__(self, owed: list[RunSpec], runs_dir: Path, progress: bool) -> None:
        super().__init__()
        self.runs_dir = runs_dir
        self.waiting = list(owed)
        self.locks: dict[RunSpec, FileLock] = {}
        self.epochs = {spec: _epochs_done(runs_dir, spec) for spec in owed}
        total, done = sum(spec.epochs for spec in owed), sum(self.epochs.values())
        self.bar = self.enter_context(
            tqdm(total=total, initial=done, unit="epoch", smoothing=0.02, disable=not progress)
        )

    def run(self, executor: Executor, slots: Callable[[], int], setup: Setup) -> None:
        running: dict[Future[bytes], RunSpec] = {}
        while self.waiting or running:
            capacity = slots()
            for spec in list(self.waiting):
                if len(running) < capacity and self._claim(spec):
                    start = read_checkpoint(self.runs_dir, spec)
                    if not self._close_if_ended(spec, start):
                        state = start.to_bytes() if start else None
                        running[executor.submit(advance, spec, state, setup)] = spec
            if self.waiting and not running:
                self.bar.set_postfix_str("waiting for another sweep on this folder")
                time.sleep(1)
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                spec, state = running.pop(future), future.result()
                write_atomically(checkpoint_path(self.runs_dir, spec), state)
                checkpoint = Checkpoint.from_bytes(state)
                self._report(checkpoint.record)
                if not self._close_if_ended(spec, checkpoint):
                    running[executor.submit(advance, spec, state, setup)] = spec

    def _claim(self, spec: RunSpec) -> bool:
        """Take the run up, unless another sweep has. A killed sweep's locks free themselves."""
        path = checkpoint_path(self.runs_dir, spec).with_suffix(".lock")
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path, timeout=0)
        try:
            self.locks[spec] = self.enter_context(lock)
        except Timeout:
            return False
        self.waiting.remove(spec)
        return True

    def _close_if_ended(self, spec: RunSpec, checkpoint: Checkpoint | None) -> bool:
        if not record_path(self.runs_dir, spec).exists():
            if checkpoint is None or checkpoint.record.status == "running":
                return False
            write_record(self.runs_dir, checkpoint.record)
        self.locks.pop(spec).release()
        self.bar.update(spec.epochs - self.epochs[spec])
        return True

    def _report(self, record: Record) -> None:
        spec, done = record.spec, len(record.history)
        news = f"{spec.name} {record.status} {done}/{spec.epochs}, accuracy {record.accuracy:.4f}"
        self.bar.set_postfix_str(news, refresh=False)
        self.bar.update(done - self.epochs[spec])
        self.epochs[spec] = done


def _epochs_done(runs_dir: Path, spec: RunSpec) -> int:
    checkpoint = read_checkpoint(runs_dir, spec)
    return len(checkpoint.record.history) if checkpoint else 0
