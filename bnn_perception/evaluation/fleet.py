"""Passes over many inputs, in this process or spread over a Ray cluster with a model in each worker.

Results come back through Ray, so only the inputs and the bundle need be at the same paths on every machine.
"""

import dataclasses
import functools
import importlib.util
import logging
import os
import re
import secrets
import site
import tempfile
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import torch

from bnn_perception.cache import digest, is_intact, write_entry
from bnn_perception.datasets.description import Input
from bnn_perception.errors import BnnError, BundleError, ConfigError, one_line
from bnn_perception.inference.parameters import LoopParameters
from bnn_perception.progress import track
from bnn_perception.runtime.loop import FrameLoop

_TRIES = 3


@dataclass(frozen=True)
class Cluster:
    address: str
    cpus: int
    """For each worker."""

    def __post_init__(self) -> None:
        if importlib.util.find_spec("ray") is None:
            raise ConfigError("--ray needs Ray. Install the extra: pip install 'bnn_perception[ray]'.")


class Worker(Protocol):
    """This is one model, which serves one job after another, and writes the result of each to a file."""

    loop: FrameLoop

    def run(self, job: Any, target: Path, *, quiet: bool = False) -> None: ...


@dataclass
class Workers:
    kind: Callable[[Any], Worker]
    settings: LoopParameters
    fingerprint: str
    """That of the model, which must be the same on every machine."""
    cluster: Cluster | None

    @functools.cached_property
    def local(self) -> Worker:
        return self.kind(self.settings)

    def finish(self, jobs: Sequence[Input], shards: Sequence[Path], scratch: Path) -> dict[int, str]:
        """Run each job that has no intact shard yet. Returns why any failed, by its place."""
        pending, problems = [index for index, shard in enumerate(shards) if not is_intact(shard)], {}
        with closing(self._run([jobs[index] for index in pending], scratch)) as outcomes:
            for done, problem in outcomes:
                if problem:
                    problems[pending[done]] = problem
                else:
                    write_entry(shards[pending[done]], scratch.read_bytes())
        return dict(sorted(problems.items()))

    def _run(self, jobs: Sequence[Input], scratch: Path) -> Generator[tuple[int, str], None, None]:
        """Yield each job's index as it ends, with why it failed. If it did not, its result is at `scratch`."""
        if self.cluster and jobs:
            with closing(_on_ray(jobs, dataclasses.replace(self), self.cluster)) as outcomes:
                for index, result, problem in track(outcomes, "jobs", len(jobs), unit="job"):
                    scratch.write_bytes(result)
                    yield index, problem
            return
        failed: dict[str, str] = {}
        for index, job in enumerate(jobs):
            failed[job.name] = failed.get(job.name) or _attempt(self.local, job, scratch, quiet=False)
            yield index, failed[job.name]


def _attempt(worker: Worker, job: Input, target: Path, *, quiet: bool) -> str:
    try:
        worker.run(job, target, quiet=quiet)
    except Exception as error:  # Whatever one input does, the others get their turn.
        return str(error) if isinstance(error, BnnError) else f"{type(error).__name__}: {one_line(error)}."
    return ""


def _on_ray(jobs: Sequence[Input], workers: Workers, cluster: Cluster) -> Generator[tuple[int, bytes, str], None, None]:
    settings, address = workers.settings, cluster.address
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    numbered = re.fullmatch(r"cuda:([0-9]+)", settings.device)
    device, gpu = ("cuda", int(numbered[1])) if numbered else (settings.device, None)
    with ExitStack() as stack:
        options = stack.enter_context(_local_cluster(gpu)) if address == "local" else {}
        import ray

        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
        except Exception as error:  # Ray has no common base class for a cluster that it cannot reach.
            raise ConfigError(f"Cannot reach Ray at {address}: {one_line(error)}.") from error
        stack.callback(ray.shutdown)
        # A worker sees only the GPU that Ray has given it, and sees that as the first.
        workers.settings = settings.model_copy(update={"device": device})
        yield from _deal(ray, jobs, workers, cluster.cpus)


@contextmanager
def _local_cluster(gpu: int | None) -> Iterator[dict[str, Any]]:
    """Set the environment in which Ray starts on this machine, and give the options for `ray.init`.

    Ray's head asks the cloud providers' metadata services where it is running, unless its home folder holds
    `ray_bootstrap_config.yaml`. So it gets a home folder of its own, and the workers get the real one back.
    """
    before = dict(os.environ)
    with tempfile.TemporaryDirectory(prefix="bnn-ray-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}", encoding="utf-8")
        real_home = str(Path.home())
        os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # On any system, this means loopback.
        os.environ |= {"HOME": home, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        if gpu is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = chosen_gpu(gpu, before.get("CUDA_VISIBLE_DEVICES"))
        try:
            yield {"include_dashboard": False, "runtime_env": {"env_vars": {"HOME": real_home}}}
        finally:
            os.environ.clear()
            os.environ.update(before)


def chosen_gpu(index: int, visible: str | None) -> str:
    """Return the value of CUDA_VISIBLE_DEVICES that leaves only the GPU which this process calls `cuda:index`."""
    return str(index) if visible is None else "".join(visible.split(",")[index : index + 1])


def _deal(ray: Any, jobs: Sequence[Input], workers: Workers, cpus: int) -> Iterator[tuple[int, bytes, str]]:
    settings = workers.settings
    machines = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    gpus = (
        not settings.device.startswith("cpu")
        and settings.precision != "int8"
        and any(machine.get("GPU") for machine in machines)
    )
    cpus = min(cpus, int(max(machine.get("CPU", 0) for machine in machines))) or cpus
    room = sum(min(m.get("CPU", 0) // cpus, m.get("GPU", 0) if gpus else len(jobs)) for m in machines)
    if not room:
        raise ConfigError(f"No machine of the Ray cluster offers {cpus} CPUs{' and a GPU' if gpus else ''}.")
    new_worker = ray.remote(_RayWorker).options(num_cpus=cpus, num_gpus=int(gpus)).remote
    waiting, deaths = deque(range(len(jobs))), Counter[int]()
    idle = [new_worker(workers, cpus) for _ in range(min(int(room), len(jobs)))]
    busy: dict[Any, tuple[Any, int]] = {}
    while waiting or busy:
        while waiting and idle:
            worker, index = idle.pop(), waiting.popleft()
            busy[worker.run.remote(jobs[index])] = worker, index
        idle.clear()  # Frees their share of the cluster for others, and for the replacement of a worker that dies.
        for done in ray.wait(list(busy), timeout=1)[0]:
            worker, index = busy.pop(done)
            try:
                shard, problem = ray.get(done)
                yield index, shard, problem
            except BnnError as error:  # No worker can load this model.
                raise ConfigError(f"On a Ray worker: {getattr(error, 'cause', error)}") from error
            except ray.exceptions.RayError as error:
                deaths[index] += 1
                if deaths[index] < _TRIES:
                    waiting.append(index)
                else:
                    yield index, b"", f"Its Ray worker died {_TRIES} times: {one_line(error)}."
                worker = new_worker(workers, cpus)
            idle.append(worker)


class _RayWorker:
    def __init__(self, workers: Workers, cpus: int) -> None:
        self._workers = workers
        torch.set_num_threads(cpus)

    def run(self, job: Input) -> tuple[bytes, str]:
        worker = self._workers.local  # It is made here, because Ray reports a constructor's error as a death.
        if worker.loop.perception.model.fingerprint != self._workers.fingerprint:
            raise BundleError(f"{self._workers.settings.model} is not the same bundle as on this machine.")
        with tempfile.TemporaryDirectory(prefix="bnn-shard-") as folder:
            problem = _attempt(worker, job, target := Path(folder, "shard"), quiet=True)
            return b"" if problem else target.read_bytes(), problem


def file_states(paths: Iterable[Path]) -> str:
    """This changes with the name, size or time of any file that the paths stand for, without reading them."""
    states, visited = [], set()
    # A bag's metadata stands for the files beside it, and so does a sqlite file for its journal.
    waiting = [near for path in paths for near in _with_companions(path)]
    while waiting:
        if os.path.isfile(path := waiting.pop()):
            states.append((path, os.path.realpath(path), path.stat().st_size, path.stat().st_mtime_ns))
        elif os.path.isdir(path) and (real := os.path.realpath(path)) not in visited:  # Links are followed, once.
            visited.add(real)
            waiting += sorted(path.iterdir())
    return digest(states)


def _with_companions(path: Path) -> list[Path]:
    if path.suffix.lower() == ".yaml" and path.is_file():
        return [path, *sorted(file for file in path.parent.iterdir() if re.search(r"\.(mcap|db3)", file.name.lower()))]
    return [path, Path(f"{path}-wal")]
