"""A three-node Ray cluster on this machine, with S3 on moto, under seeded faults.

Ray reads its settings when imported, so this runs as a process of its own:
python -m tests.execution.chaos [--faults 20] [--seed 0] [--disk FOLDER]
"""

import argparse
import contextlib
import itertools
import logging
import os
import random
import re
import resource
import secrets
import shutil
import signal
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path
from unittest import mock

import boto3
import psutil
import yaml
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

from dgsweep.datasets.demo import demo_reviews
from dgsweep.store.store import Store
from tests.aws import REGION, aws_environment
from tests.helpers import SLOT, damaged, finish, predictions, run, start, sweep_file, wait_until
from tests.own_data import save

OUT = f"s3://results/sweep?region={REGION}"
FAULTS = ("worker", "slot", "node", "driver", "sigterm", "s3", "disk", "record", "cache")
RECORDS_BETWEEN_FAULTS = 4
SECONDS_WITHOUT_PROGRESS = 1200


def allow_time():
    """Restarts the guard against a hang, for when this runs outside pytest."""

    def give_up(*_):
        raise TimeoutError("the run has made no progress")

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(SECONDS_WITHOUT_PROGRESS)


def add_node(cluster, **options):
    """Tries again, because a node dies if a busy machine keeps its agents waiting for 15 s."""
    for _ in range(2):
        with contextlib.suppress(Exception):
            return cluster.add_node(object_store_memory=10**8, **options)
    return cluster.add_node(object_store_memory=10**8, **options)


class FaultyS3:
    """Moto, behind a gate that holds new records back until the next fault, and that can fail."""

    def __init__(self):
        self._moto = DomainDispatcherApplication(create_backend_app)
        self.writes, self.allowed = Counter(), RECORDS_BETWEEN_FAULTS
        self._failing, self._failing_since = (0, "", ()), None
        self.refused = 0

    def fail(self, seconds, status, methods):
        """The seconds count from the first such request, so that it is always refused."""
        self._failing, self._failing_since = (seconds, status, methods), None

    def _fails(self, method):
        seconds, _, methods = self._failing
        if method not in methods:
            return False
        since = self._failing_since = self._failing_since or time.monotonic()
        return time.monotonic() - since < seconds

    def __call__(self, environ, start_response):
        is_record = environ["REQUEST_METHOD"] == "PUT" and environ["PATH_INFO"].endswith(".parquet")
        is_record &= "/records/" in environ["PATH_INFO"]
        _, status, _ = self._failing
        key = Path(environ["PATH_INFO"]).stem
        held = is_record and not self.writes[key] and self.writes.total() >= self.allowed
        if held or self._fails(environ["REQUEST_METHOD"]):
            self.refused += not held
            environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
            start_response("503 Slow Down" if held else status, [("Content-Length", "0")])
            return []

        def counting(status, *headers):
            # An upload that a kill cuts off is refused, and writes nothing.
            self.writes[key] += is_record and status.startswith("200")
            return start_response(status, *headers)

        return self._moto(environ, counting)


class Chaos:
    def __init__(self, folder, cluster, s3, draws, disk):
        self._folder, self._cluster, self._s3, self._draws = folder, cluster, s3, draws
        self._disk, self._cache = disk, (disk or folder) / "drivers-cache"
        self.truncated = Counter()

    def start_driver(self):
        arguments = ("--out", OUT, "--address", self._cluster.address)
        places = {"DGSWEEP_CACHE": str(self._cache), "TMPDIR": str(self._disk or self._folder)}
        self.driver = start("run", self._folder / "sweep.yaml", *arguments, env=os.environ | places)
        said = ""
        while "Joining the Ray cluster" not in said:
            line = self.driver.stdout.readline()
            assert line, said
            said += line

    def terminate_driver(self):
        self.driver.terminate()
        output = finish(self.driver, 128 + signal.SIGTERM)
        assert "Traceback" not in output and "SIGTERM received" not in output, output

    def damage_cache(self):
        """In place, under the running driver. The next driver starts from what is left."""
        for path in sorted(self._cache.glob("tables/*")):
            kind, share = self._draws.choice(["zeros", "flip", "cut"]), self._draws.random()
            path.write_bytes(damaged(path.read_bytes(), kind, share, size=4096))

    def processes(self, title):
        found = []
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if re.search(title, " ".join(process.cmdline())):
                    found.append(process)
        return found

    def kill(self, title):
        wait_until(lambda: self.processes(title), self.driver)
        # It may be on its way out already, after the fault before.
        with contextlib.suppress(IndexError, psutil.NoSuchProcess):
            self._draws.choice(self.processes(title)).kill()

    def inject(self, fault):
        if fault in ("worker", "slot"):
            self.kill("ray::RayTrainWorker" if fault == "worker" else SLOT)
        elif fault == "node":
            nodes = sorted(self._cluster.worker_nodes, key=lambda node: node.node_manager_port)
            self._cluster.remove_node(self._draws.choice(nodes), allow_graceful=False)
            add_node(self._cluster, num_cpus=1)
        elif fault == "sigterm":
            self.terminate_driver()
            self.start_driver()
        elif fault == "cache":
            self.damage_cache()
        elif fault == "driver":
            self.driver.kill()
            self.driver.wait()
            self.start_driver()
        elif fault == "s3":
            self._s3.fail(4, "500 Internal Error", ("GET", "HEAD", "PUT", "DELETE"))
        elif fault == "disk":
            self.fill_disks(seconds=3)
        else:
            key = self._draws.choice(sorted(+self._s3.writes))
            files, path = Store(OUT).retrying().files, f"records/{key}.parquet"
            files.write(path, files.read(path)[:200])
            self.truncated[key] += 1

    def fill_disks(self, seconds):
        """No file of the driver's or a worker's can grow, and S3 has no room either."""
        self._s3.fail(seconds, "507 Insufficient Storage", ("PUT",))
        victims = [psutil.Process(self.driver.pid), *self.processes("ray::RayTrainWorker")]

        def limit_files(size):
            for process in victims:
                with contextlib.suppress(psutil.Error):
                    process.rlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

        with filled(self._disk) if self._disk else contextlib.nullcontext():
            limit_files(0)
            time.sleep(seconds + 1)
            limit_files(resource.RLIM_INFINITY)


@contextlib.contextmanager
def filled(disk):
    """Takes all the room of a small file system."""
    room = shutil.disk_usage(disk).free
    assert room < 2**30, f"{disk} is too large to fill"
    with contextlib.suppress(OSError):
        (disk / "ballast").write_bytes(bytes(room + 2**16))
    try:
        yield
    finally:
        (disk / "ballast").unlink()


def own_files(folder):
    """The keys of a sweep over a data file and a file of vectors, so that it has caches."""
    reviews = list(demo_reviews(domains=4, reviews=60, classes=2))
    save(folder / "reviews.csv", [("domain", "label", "text"), *(each[:3] for each in reviews)])
    draws, words = random.Random(0), {word for each in reviews for word in each.body.split()}
    lines = ([word, *(draws.uniform(-0.3, 0.3) for _ in range(10))] for word in sorted(words))
    save(folder / "vectors.txt", lines, delimiter=" ")
    return {"data": "reviews.csv", "vectors": "vectors.txt"}


def grow_from_an_empty_head(folder, cluster, sweep):
    """Waiting stacks show as demand, new nodes are used, and a local store is reached by proxy."""
    import ray

    home = folder / "home"
    home.mkdir()
    kinds = {
        "head": {"resources": {"CPU": 0}},
        "worker": {"resources": {"CPU": 1}, "max_workers": 2},
    }
    config = {"head_node_type": "head", "available_node_types": kinds}
    (home / "ray_bootstrap_config.yaml").write_text(yaml.safe_dump(config))
    arguments = (sweep_file(folder, "small.yaml", **sweep), "--out", folder / "local")
    driver = start(
        "run", *arguments, "--address", cluster.address, env=os.environ | {"HOME": str(home)}
    )

    def demands():
        groups = ray.util.placement_group_table().values()
        return [group["bundles"][0]["CPU"] for group in groups if group["state"] == "PENDING"]

    wait_until(lambda: demands() == [1, 1], driver)
    for _ in range(2):
        add_node(cluster, num_cpus=1)
    finish(driver)
    # Rounding depends on a stage's stack-mates, so only the same sweep gives the same numbers.
    run(home, **sweep)
    assert predictions(folder / "local") == predictions(home / "out")


def survive(folder, cluster, s3, options, calm):
    draws = random.Random(options.seed)
    chaos = Chaos(folder, cluster, s3, draws, options.disk)
    order = list(itertools.islice(itertools.cycle(FAULTS), options.faults))
    draws.shuffle(order)
    # Damage to the cache shows only in a driver that starts after it.
    if "cache" in order:
        order.insert(0, order.pop(order.index("cache")))
    chaos.start_driver()
    for fault in order:
        allow_time()
        wait_until(lambda: s3.writes.total() >= s3.allowed, chaos.driver)
        s3.allowed += RECORDS_BETWEEN_FAULTS
        print(f"{time.strftime('%X')} after {s3.writes.total()} records: {fault}", flush=True)
        chaos.inject(fault)
    s3.allowed = 10**9
    finish(chaos.driver)
    store = Store(OUT)
    assert {key: store.read_record(key).probabilities["final"].tobytes() for key in calm} == calm
    assert s3.refused
    # A truncated record is written twice more: by the fault, and by the repair.
    rewritten = [key for key, count in s3.writes.items() if count > 1 + 2 * chaos.truncated[key]]
    assert not rewritten, rewritten
    assert not store.weights.present()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--faults", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--disk", type=Path, help="a small file system for the driver's files, to be filled"
    )
    options = parser.parse_args()
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    s3 = FaultyS3()
    server = make_server("127.0.0.1", 0, s3, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    os.environ |= aws_environment(f"http://127.0.0.1:{server.port}") | {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_worker_register_timeout_seconds": "600",
        "WANDB_MODE": "disabled",
    }
    os.environ.pop("RAY_ADDRESS", None)
    boto3.client("s3").create_bucket(
        Bucket="results", CreateBucketConfiguration={"LocationConstraint": REGION}
    )

    import ray
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    # A seed has 27 stages.
    sweep = {"orderings": "all", "seeds": 1 + options.faults // 4}
    with tempfile.TemporaryDirectory() as name, mock.patch.object(Node, "start_api_server"):
        folder = Path(name)
        os.environ["DGSWEEP_CACHE"] = str(folder / "cache")
        run(folder, out="calm", **sweep, **own_files(folder))
        calm = predictions(folder / "calm")
        # Ray's default takes half a minute to call a node dead.
        quick_checks = {"health_check_period_ms": 1000, "health_check_initial_delay_ms": 0}
        cluster = Cluster()
        try:
            allow_time()
            add_node(cluster, num_cpus=0, include_dashboard=False, _system_config=quick_checks)
            ray.init(cluster.address, log_to_driver=False, logging_level=logging.CRITICAL)
            ray._private.worker.print_to_stdstream = lambda *_, **__: None
            grow_from_an_empty_head(folder, cluster, {"seeds": 2})
            survive(folder, cluster, s3, options, calm)
        finally:
            signal.alarm(0)
            ray.shutdown()
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    process.kill()
    print(f"{options.faults} faults, {len(calm)} stages: the same results as a calm run")


if __name__ == "__main__":
    main()
