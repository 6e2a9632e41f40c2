"""A three-node Ray cluster on this machine, with S3 on moto, under seeded faults.

Ray reads its settings when imported, so this runs as a process of its own:
python -m tests.execution.chaos [--faults 20] [--seed 0]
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

from dgsweep.store.store import Store
from tests.aws import REGION, aws_environment
from tests.helpers import SLOT, predictions, run, start, sweep_file

OUT = f"s3://results/sweep?region={REGION}"
FAULTS = ("worker", "slot", "node", "driver", "s3", "disk", "record")
RECORDS_BETWEEN_FAULTS = 4


def wait_until(condition, driver):
    deadline = time.monotonic() + 300
    while not condition():
        assert driver.poll() is None, driver.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.05)


def finish(driver):
    output = driver.communicate(timeout=600)[0]
    assert driver.returncode == 0, output


class FaultyS3:
    """Moto, behind a gate that holds new records back until the next fault, and that can fail."""

    def __init__(self):
        self._moto = DomainDispatcherApplication(create_backend_app)
        self.writes, self.allowed = Counter(), RECORDS_BETWEEN_FAULTS
        self._failing = (0, "", ())
        self.refused = 0

    def fail(self, seconds, status, methods):
        self._failing = (time.monotonic() + seconds, status, methods)

    def __call__(self, environ, start_response):
        is_record = environ["REQUEST_METHOD"] == "PUT" and environ["PATH_INFO"].endswith(".parquet")
        is_record &= "/records/" in environ["PATH_INFO"]
        until, status, methods = self._failing
        key = Path(environ["PATH_INFO"]).stem
        held = is_record and not self.writes[key] and self.writes.total() >= self.allowed
        if held or (time.monotonic() < until and environ["REQUEST_METHOD"] in methods):
            self.refused += not held
            environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
            start_response("503 Slow Down" if held else status, [("Content-Length", "0")])
            return []
        response = self._moto(environ, start_response)
        self.writes[key] += is_record
        return response


class Chaos:
    def __init__(self, folder, cluster, s3, draws):
        self._folder, self._cluster, self._s3, self._draws = folder, cluster, s3, draws
        self.truncated = Counter()

    def start_driver(self):
        arguments = ("--out", OUT, "--address", self._cluster.address)
        self.driver = start("run", self._folder / "sweep.yaml", *arguments)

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
            self._cluster.add_node(num_cpus=1, object_store_memory=10**8)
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
            files, path = Store(OUT).patient().files, f"records/{key}.parquet"
            files.write(path, files.read(path)[:200])
            self.truncated[key] += 1

    def fill_disks(self, seconds):
        """No file of the driver's or a worker's can grow, and S3 has no room either."""
        self._s3.fail(seconds, "507 Insufficient Storage", ("PUT",))
        victims = [psutil.Process(self.driver.pid), *self.processes("ray::RayTrainWorker")]
        for limit in (0, resource.RLIM_INFINITY):
            for process in victims:
                with contextlib.suppress(psutil.Error):
                    process.rlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
            time.sleep(seconds + 1 if limit == 0 else 0)


def grow_from_an_empty_head(folder, cluster, sweep):
    """Waiting stacks show as demand, new nodes are used, and a local store is relayed to."""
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
        cluster.add_node(num_cpus=1, object_store_memory=10**8)
    finish(driver)
    # Rounding depends on a stage's stack-mates, so only the same sweep gives the same numbers.
    run(home, **sweep)
    assert predictions(folder / "local") == predictions(home / "out")


def survive(folder, cluster, s3, faults, draws, calm):
    chaos = Chaos(folder, cluster, s3, draws)
    order = list(itertools.islice(itertools.cycle(FAULTS), faults))
    draws.shuffle(order)
    chaos.start_driver()
    for fault in order:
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
    options = parser.parse_args()
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    s3 = FaultyS3()
    server = make_server("127.0.0.1", 0, s3, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    os.environ |= aws_environment(f"http://127.0.0.1:{server.port}") | {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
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
        run(folder, out="calm", **sweep)
        calm = predictions(folder / "calm")
        # Ray's default takes half a minute to call a node dead.
        impatient = {"health_check_period_ms": 1000, "health_check_initial_delay_ms": 0}
        head = {"num_cpus": 0, "object_store_memory": 10**8, "_system_config": impatient}
        cluster = Cluster(initialize_head=True, head_node_args=head | {"include_dashboard": False})
        try:
            ray.init(cluster.address, log_to_driver=False, logging_level=logging.CRITICAL)
            ray._private.worker.print_to_stdstream = lambda *_, **__: None
            grow_from_an_empty_head(folder, cluster, {"seeds": 2})
            survive(folder, cluster, s3, options.faults, random.Random(options.seed), calm)
        finally:
            ray.shutdown()
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    process.kill()
    print(f"{options.faults} faults, {len(calm)} stages: the same results as a calm run")


if __name__ == "__main__":
    main()
