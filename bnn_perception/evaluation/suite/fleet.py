"""Jobs spread over a Ray cluster, with a model in each worker. Shards come back through Ray, so only the inputs and
the bundle need be at the same paths on every machine."""

import importlib.util
import logging
import os
import re
import secrets
import site
import tempfile
from collections import Counter, deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch

from bnn_perception.errors import BnnError, BundleError, ConfigError, one_line
from bnn_perception.evaluation.suite.config import Settings
from bnn_perception.evaluation.suite.evaluator import Evaluator
from bnn_perception.evaluation.suite.jobs import Job

_TRIES = 3


def require_ray() -> None:
    if importlib.util.find_spec("ray") is None:
        raise ConfigError("--ray needs Ray. Install the extra: pip install 'bnn_perception[ray]'.")


def run_on_ray(
    jobs: Sequence[Job], settings: Settings, bundle: str, *, address: str, cpus: int
) -> Generator[tuple[int, bytes, str], None, None]:
    """Each job's index, and its shard or why there is none, as they finish. `bundle` is the bundle's checksum."""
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
        yield from _deal(ray, jobs, settings.model_copy(update={"device": device}), bundle, cpus)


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


def _deal(
    ray: Any, jobs: Sequence[Job], settings: Settings, bundle: str, cpus: int
) -> Iterator[tuple[int, bytes, str]]:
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
    idle = [new_worker(settings, bundle, cpus) for _ in range(min(int(room), len(jobs)))]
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
                worker = new_worker(settings, bundle, cpus)
            idle.append(worker)


class _RayWorker:
    def __init__(self, settings: Settings, bundle: str, cpus: int) -> None:
        self._settings, self._bundle, self._cpus = settings, bundle, cpus
        self._evaluator: Evaluator | None = None

    def run(self, job: Job) -> tuple[bytes, str]:
        if self._evaluator is None:  # Here, not in the constructor, whose errors Ray reports as a death.
            torch.set_num_threads(self._cpus)
            self._evaluator = Evaluator(self._settings)
        if self._evaluator.loop.perception.model.fingerprint != self._bundle:
            raise BundleError(f"{self._settings.model} is not the same bundle as on this machine.")
        with tempfile.TemporaryDirectory(prefix="bnn-shard-") as folder:
            problem = self._evaluator.run(job, target := Path(folder, "shard.zip"), quiet=True)
            return b"" if problem else target.read_bytes(), problem
