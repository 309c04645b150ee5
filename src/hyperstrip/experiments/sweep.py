"""Train the runs that have no record yet.

Workers only compute. This process holds a lock on each run that it has taken up, and
writes its checkpoint after every epoch, or every second if epochs are shorter, and its record at
the end.
"""

import math
import time
import uuid
from collections.abc import Iterable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from hyperstrip.experiments.building import Builder
from hyperstrip.experiments.hardware import device_name, existing_device
from hyperstrip.experiments.own.claims import check_records, claiming, refuse_changes
from hyperstrip.experiments.own.code import UserCode
from hyperstrip.experiments.own.fingerprints import Fingerprints
from hyperstrip.experiments.own.shipping import pack, try_kinds
from hyperstrip.experiments.own.trials import try_all
from hyperstrip.experiments.records import (
    Checkpoint,
    Record,
    Request,
    checkpoint_path,
    find_records,
    read_checkpoint,
    record_path,
    write_record,
)
from hyperstrip.experiments.spec import RunSpec
from hyperstrip.experiments.tasks import Setup
from hyperstrip.experiments.workers import (
    THIS_PROCESS,
    Order,
    Workers,
    advance,
    cluster_workers,
    forget,
    local_workers,
)
from hyperstrip.support import parsing
from hyperstrip.support.defaults import new_tensors_on_cpu
from hyperstrip.support.files import check_writable, say_who_holds, write_atomically
from hyperstrip.support.progress import bar

#: How many runs a worker advances in turn. One fills a core, but leaves a card mostly waiting.
_RUNS_IN_TURN = {"cpu": 1, "cuda": 8}
#: Runs, each with its last checkpoint if it has one.
States = dict[RunSpec, bytes | None]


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
    train: bool = True,
    given: Mapping[str, Any] | None = None,
    request: Request | None = None,
) -> list[Record]:
    """The records of these runs, training in the given order those that have none.

    With a Dask `scheduler`, the device and the data folder are each worker's own. `given`
    holds a user's code and data, by their names in the specs. New records name the `request`.
    """
    specs, runs_dir = list(dict.fromkeys(specs)), Path(runs_dir).expanduser()
    jobs = parsing.count(jobs, "jobs")
    setup = Setup(data_dir, device_name(device), parsing.flag(download, "download"))
    if not scheduler:
        existing_device(device)
    with new_tensors_on_cpu(), ExitStack() as stack:
        own = [spec for spec in specs if spec.own]
        user_code = UserCode.of(own, given) if own else None
        recorded = {record.spec for record in find_records(runs_dir, specs)}
        owed = [spec for spec in specs if train and spec not in recorded]
        on_gpu = setup.device != "cpu"
        apart = owed and (scheduler or jobs > 1 and (len(owed) > 1 or on_gpu))
        builder = pack(user_code) if user_code and apart else user_code or Builder()
        workers = THIS_PROCESS
        if apart:
            pool = cluster_workers(scheduler) if scheduler else local_workers(min(jobs, len(owed)))
            workers = stack.enter_context(pool)

        prints: dict[RunSpec, Fingerprints] = {}
        if user_code:
            kinds = list(dict.fromkeys(replace(spec, seed=0) for spec in own))
            if owed and on_gpu:  # only the process that trains may touch the GPU
                task = try_kinds, builder, kinds, setup.device
                found = workers.submit(workers.names()[0], *task).result()
            else:
                found = try_all(user_code, kinds, setup.device)
            prints = dict(zip(kinds, found, strict=True))
            now = {key: value for each in found for key, value in each.items()}
            if owed:
                stack.enter_context(claiming(runs_dir, now))
            else:
                check_records(runs_dir, now)
        if owed:
            for spec in {spec.dataset: spec for spec in owed}.values():
                check_writable(record_path(runs_dir, spec))
            with _Sweep(owed, runs_dir, progress, prints, request) as work:
                work.run(workers, setup, builder)
    return find_records(runs_dir, specs)


class _Sweep(ExitStack):
    def __init__(
        self,
        owed: list[RunSpec],
        runs_dir: Path,
        progress: bool,
        prints: Mapping[RunSpec, Fingerprints],
        request: Request | None,
    ) -> None:
        super().__init__()
        self.name, self.runs_dir, self.request = uuid.uuid4().hex, runs_dir, request
        self.prints = {spec: prints.get(replace(spec, seed=0), {}) for spec in owed}
        self.waiting = list(owed)
        self.locks: dict[RunSpec, FileLock] = {}
        self.epochs = {
            spec: len(c.record.history) if (c := self._read(spec)) else 0 for spec in owed
        }
        total, done = sum(spec.epochs for spec in owed), sum(self.epochs.values())
        self.bar = self.enter_context(
            bar(progress, total=total, initial=done, unit="epoch", smoothing=0.02, leave=True)
        )
        self.callback(forget, self.name)

    def _read(self, spec: RunSpec) -> Checkpoint | None:
        if checkpoint := read_checkpoint(self.runs_dir, spec):
            refuse_changes([checkpoint.record], self.prints[spec], self.runs_dir / "checkpoints")
        return checkpoint

    def run(self, workers: Workers, setup: Setup, builder: Builder | bytes) -> None:
        """A run stays with one worker, since its model may hold more than a checkpoint does."""
        running: dict[Future[list[bytes] | None], tuple[str, States]] = {}
        most, told = _RUNS_IN_TURN[setup.device.partition(":")[0]], False

        def submit(name: str, states: States, with_code: bool = False) -> None:
            orders = [Order(self.name, s, setup, self.prints[s], states[s]) for s in states]
            future = workers.submit(name, advance, orders, builder if with_code else None)
            running[future] = name, states

        while self.waiting or running:
            names, busy = workers.names(), {name for name, _ in running.values()}
            idle = [name for name in names if name not in busy]
            while self.waiting and len(running) < len(names):
                share = math.ceil(len(self.waiting) / (len(names) - len(running)))
                if not (states := self._take_up(min(most, share))):
                    break
                submit(idle.pop(0), states)
            if self.waiting and not running:
                if not told:
                    told = True
                    say_who_holds([self._lock_path(spec) for spec in self.waiting])
                self.bar.set_postfix_str("waiting for another sweep on this folder", refresh=False)
                self.bar.update(0)
                time.sleep(1)
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                (name, states), advanced = running.pop(future), future.result()
                if advanced is None:
                    submit(name, states, with_code=True)
                elif unfinished := self._store(dict(zip(states, advanced, strict=True))):
                    submit(name, unfinished)

    def _take_up(self, most: int) -> States:
        """The next runs for one worker. A run of a user's code or data goes alone."""
        states: States = {}
        for spec in list(self.waiting):
            if states and (len(states) == most or any(run.own for run in (*states, spec))):
                break
            if self._claim(spec) and not self._close_if_ended(spec, start := self._read(spec)):
                states[spec] = start.to_bytes() if start else None
        return states

    def _store(self, states: dict[RunSpec, bytes]) -> States:
        """Write these checkpoints, and return those of the runs that go on."""
        unfinished: States = {}
        for spec, state in states.items():
            write_atomically(checkpoint_path(self.runs_dir, spec), state)
            checkpoint = Checkpoint.from_bytes(state)
            self._report(checkpoint.record)
            if not self._close_if_ended(spec, checkpoint):
                unfinished[spec] = state
        return unfinished

    def _lock_path(self, spec: RunSpec) -> Path:
        return checkpoint_path(self.runs_dir, spec).with_suffix(".lock")

    def _claim(self, spec: RunSpec) -> bool:
        """Take the run up, unless another sweep has. A killed sweep's flocks free themselves."""
        path = self._lock_path(spec)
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
            write_record(self.runs_dir, replace(checkpoint.record, request=self.request))
        self.locks.pop(spec).release()
        self.bar.update(spec.epochs - self.epochs[spec])
        return True

    def _report(self, record: Record) -> None:
        spec, done = record.spec, len(record.history)
        news = f"{spec.name} {record.status} {done}/{spec.epochs}, accuracy {record.accuracy:.4f}"
        self.bar.set_postfix_str(news, refresh=False)
        self.bar.update(done - self.epochs[spec])
        self.epochs[spec] = done
