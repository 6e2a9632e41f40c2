"""Ray's real launcher and the real supervisor against moto. Only the machines are pretended."""

import base64
import json
import math
import os
import re
import signal
import subprocess
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from botocore.stub import Stubber
from click.testing import CliRunner
from moto.ec2.exceptions import EC2ClientError
from moto.ec2.models import EC2Backend, amis

from dgsweep.cli import main
from dgsweep.errors import InputError
from dgsweep.launch.aws.account import Account
from dgsweep.launch.aws.prices import on_demand_price
from dgsweep.launch.aws.provider import Aws
from dgsweep.launch.cluster_file import read_cluster_file
from dgsweep.launch.messages import ClusterJob
from dgsweep.launch.ssh import Remote
from dgsweep.launch.supervisor import Supervisor
from tests.aws import REGION
from tests.helpers import dgsweep, results, sweep_file, wait_until
from tests.launch.pretend import KEYS, PretendJob, cluster_file

BUCKET = f"dgsweep-123456789012-{REGION}"
# moto invents public addresses, so nothing may connect to them.
_SSH = """#!/bin/sh
echo "ssh $*" >> "$HEAD/commands"
case "$*" in *"ray start"*) eval "$WHEN_RAY_STARTS";; esac
"""
_RSYNC = """#!/bin/bash
echo "rsync $*" >> "$HEAD/commands"
to=${*: -1}; to=${to#*:}; to=$HEAD/${to#\\~/}
mkdir -p "$(dirname "$to")" && cp -rLpT "${*: -2:1}" "$to"
"""


class Cloud:
    def __init__(self, session, folder):
        self.ec2, self.iam, self.s3 = map(session.client, ("ec2", "iam", "s3"))
        self.head, self.job, self.supervisor = folder / "head", PretendJob(), None
        self._sweep = sweep_file(folder, methods=["combined"])
        self.image = self.ec2.describe_images(Owners=["amazon"])["Images"][0]["ImageId"]
        session.client("ssm").put_parameter(Name="/image", Value=self.image, Type="String")
        self.edit(lambda node: None)

    def edit(self, change_node):
        def change(config):
            for node_type in config["available_node_types"].values():
                node_type["node_config"]["ImageId"] = "resolve:ssm:/image"
                change_node(node_type["node_config"])
            config["metadata"]["dgsweep"]["wait_minutes"] = 0.001

        self.file = cluster_file("aws.yaml", change)

    def launch(self, *options, status=0):
        return dgsweep("launch", self.file, self._sweep, "--yes", *options, status=status).output

    def start_supervisor(self):
        (home,) = (self.head / ".dgsweep").iterdir()
        supervisor = Supervisor(
            ClusterJob.model_validate_json((home / "job/job.json").read_text()), home
        )
        supervisor.post()
        self._start_workers()
        self.supervisor = threading.Thread(
            target=supervisor.run, args=[self.job.submit], daemon=True
        )
        self.supervisor.start()

    def _start_workers(self):
        """One of each type, as the head's autoscaler would from the file that it was sent."""
        from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
        from ray.autoscaler._private.aws.utils import client_cache, resource_cache

        client_cache.cache_clear()
        resource_cache.cache_clear()
        config = json.loads((self.head / "ray_bootstrap_config.yaml").read_text())
        provider = AWSNodeProvider(config["provider"], config["cluster_name"])
        for name, node_type in config["available_node_types"].items():
            if name != "head":
                provider.create_node(node_type["node_config"], {"ray-node-type": "worker"}, 1)

    def instances(self):
        return [i for r in self.ec2.describe_instances()["Reservations"] for i in r["Instances"]]

    def states(self):
        return [instance["State"]["Name"] for instance in self.instances()]

    def groups(self):
        found = self.ec2.describe_security_groups()["SecurityGroups"]
        return [group for group in found if group["GroupName"] != "default"]

    def statements(self, instance):
        name = instance["IamInstanceProfile"]["Arn"].rpartition("/")[2]
        (role,) = self.iam.get_instance_profile(InstanceProfileName=name)["InstanceProfile"][
            "Roles"
        ]
        named = {"RoleName": role["RoleName"]}
        assert not self.iam.list_attached_role_policies(**named)["AttachedPolicies"]
        (policy,) = self.iam.list_role_policies(**named)["PolicyNames"]
        return self.iam.get_role_policy(**named, PolicyName=policy)["PolicyDocument"]["Statement"]

    def assert_only_results_are_left(self, instances):
        assert self.states() == ["terminated"] * instances
        assert not self.groups()
        assert not self.iam.list_roles()["Roles"]
        assert not self.iam.list_instance_profiles()["InstanceProfiles"]
        assert not self.ec2.describe_key_pairs()["KeyPairs"]

    def assert_untouched(self):
        self.assert_only_results_are_left(instances=0)
        assert not (self.head / "commands").exists()


@pytest.fixture
def cloud(aws, tmp_path, monkeypatch):
    # Loading all of moto's images takes over a second for each test.
    monkeypatch.setenv("MOTO_AMIS_PATH", "unused")
    monkeypatch.setattr(amis, "AMIS", amis.AMIS[:1])
    cloud = Cloud(aws, tmp_path)
    cloud.head.mkdir()
    for name, script in (("ssh", _SSH), ("rsync", _RSYNC)):
        (cloud.head / name).write_text(script)
        (cloud.head / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{cloud.head}:{os.environ['PATH']}")
    monkeypatch.setenv("HEAD", str(cloud.head))
    for module in ("supervisor", "following"):
        monkeypatch.setattr(f"dgsweep.launch.{module}.POLL_SECONDS", 0.1)
    # However busy the machine, only the tests of these limits meet them.
    monkeypatch.setattr("dgsweep.launch.following._QUIET_POLLS_BEFORE_GIVING_UP", math.inf)
    monkeypatch.setattr("dgsweep.launch.ray_up.LEAST_ATTEMPT_SECONDS", 3600)
    run = Remote.run

    def run_on_head(remote, script, **options):
        if "dgsweep.launch.head" in script:
            cloud.start_supervisor()
        return run(remote, script, **options)

    monkeypatch.setattr(Remote, "run", run_on_head)
    yield cloud
    if cloud.supervisor:
        cloud.job.exit_status = 1
        cloud.supervisor.join()


def test_a_launch_ends_with_the_report_here_and_nothing_running(cloud, monkeypatch):
    for name, value in KEYS.items():
        monkeypatch.setenv(name, value)
    cloud.job = PretendJob(0, log=f"a library printed {' '.join(KEYS.values())}\n", trains=True)
    said = cloud.launch("--to", "elsewhere")

    cloud.assert_only_results_are_left(instances=4)
    assert "combined" in Path("elsewhere/report.md").read_text()
    assert [row["status"] for row in results(f"s3://{BUCKET}/sweep")] == ["done"]
    assert "g6.2xlarge, spot" in said and "Price       up to $" in said and "12 hours" in said
    assert "a library printed *** ***" in said

    keys = [entry["Key"] for entry in cloud.s3.list_objects_v2(Bucket=BUCKET)["Contents"]]
    assert not any(
        b"s3cr3t" in cloud.s3.get_object(Bucket=BUCKET, Key=k)["Body"].read() for k in keys
    )
    files = (path for path in Path().rglob("*") if path.is_file())
    holders = {path for path in files if b"s3cr3t" in path.read_bytes()}
    assert {path.parts[-2:] for path in holders} == {("shared", "keys.sh"), ("job", "keys.sh")}
    assert {path.stat().st_mode & 0o777 for path in holders} == {0o600}

    monkeypatch.setenv("DGSWEEP_CACHE", "another computer's")
    dgsweep("attach", cloud.file)
    assert "combined" in Path("runs/sweep/report/report.md").read_text()


def test_a_detached_cluster_is_locked_down_and_ends_itself(cloud):
    def careless(node):
        for key in ("BlockDeviceMappings", "MetadataOptions", "InstanceInitiatedShutdownBehavior"):
            node.pop(key, None)

    cloud.edit(careless)
    assert "dgsweep attach" in cloud.launch("--detach", "--max-hours", 2)
    head, *workers = cloud.instances()
    assert (head["InstanceType"], head.get("InstanceLifecycle")) == ("m6i.xlarge", None)
    assert [worker["InstanceLifecycle"] for worker in workers] == ["spot"] * 3
    assert {volume["Encrypted"] for volume in cloud.ec2.describe_volumes()["Volumes"]} == {True}

    (group,) = cloud.groups()
    rules = {rule["IpProtocol"]: rule for rule in group["IpPermissions"]}
    assert (rules["tcp"]["FromPort"], rules["tcp"]["ToPort"]) == (22, 22)
    assert [entry["CidrIp"] for r in rules.values() for entry in r["IpRanges"]] == [
        "198.51.100.7/32"
    ]
    assert [pair["GroupId"] for pair in rules["-1"]["UserIdGroupPairs"]] == [group["GroupId"]]

    def attribute(instance, name):
        found = cloud.ec2.describe_instance_attribute(
            InstanceId=instance["InstanceId"], Attribute=name
        )
        return found[name[0].upper() + name[1:]]["Value"]

    for instance in (head, *workers):
        assert instance["ImageId"] == cloud.image
        assert instance["MetadataOptions"]["HttpTokens"] == "required"
        assert [entry["GroupId"] for entry in instance["SecurityGroups"]] == [group["GroupId"]]
        first_boot = base64.b64decode(attribute(instance, "userData")).decode()
        assert "shutdown -h +135" in first_boot and "scripts/per-boot" in first_boot
    assert attribute(head, "instanceInitiatedShutdownBehavior") == "terminate"

    for worker in workers:
        usable = {arn for statement in cloud.statements(worker) for arn in statement["Resource"]}
        assert usable == {f"arn:aws:s3:::{BUCKET}", f"arn:aws:s3:::{BUCKET}/*"}
    powers = {action: entry for entry in cloud.statements(head) for action in entry["Action"]}
    assert "ray-cluster-name" in str(powers["ec2:TerminateInstances"]["Condition"])
    assert [arn.rpartition("-")[2] for arn in powers["iam:PassRole"]["Resource"]] == ["worker"]
    blocks = cloud.s3.get_public_access_block(Bucket=BUCKET)["PublicAccessBlockConfiguration"]
    assert list(blocks.values()) == [True] * 4
    assert "AES256" in str(cloud.s3.get_bucket_encryption(Bucket=BUCKET))
    commands = (cloud.head / "commands").read_text()
    assert "--dashboard-host=127.0.0.1" in commands and "RAY_AUTH_MODE=token" in commands
    assert "ray[default,train,tune]==" in commands
    (home,) = (cloud.head / ".dgsweep").iterdir()
    assert (cloud.head / ".ray/auth_token").read_text() in (home / "shared/keys.sh").read_text()
    assert not Path("home/.ray/auth_token").exists()
    # ssh goes by the first value, and only Ray's launcher may learn the new head's key.
    for line in (line for line in commands.splitlines() if line.startswith("ssh ")):
        expected = "accept-new" if "StrictHostKeyChecking=no" in line else "yes"
        assert re.findall(r"StrictHostKeyChecking=(\S+)", line)[0] == expected
    assert "StrictHostKeyChecking=accept-new" in (home / "bin/ssh").read_text()

    assert "is in use" in cloud.launch(status=2)
    assert cloud.states() == ["running"] * 4

    cloud.job.text, cloud.job.exit_status = "Error: bad data\n", 2
    cloud.supervisor.join()
    assert cloud.states() == ["terminated"] * 4
    assert "Error: bad data" in dgsweep("attach", cloud.file, status=2).output
    cloud.assert_only_results_are_left(instances=4)


def test_a_kept_head_whose_host_key_has_changed_gets_nothing(cloud):
    start_someone_elses_head(cloud)
    aws_provider = Aws(read_cluster_file(str(cloud.file)))
    aws_provider.choose_store("sweep", None)
    aws_provider.check()
    aws_provider._access.create_key()
    refusal = "echo Host key has changed. Host key verification failed. >&2; exit 255"
    (cloud.head / "ssh").write_text(f"#!/bin/sh\n{refusal}")
    with pytest.raises(InputError, match="has changed, so it gets nothing"):
        aws_provider.prepare(aws_provider.cluster.config, time.time())


@pytest.mark.cluster
def test_a_failed_job_leaves_nothing_running_even_if_the_head_cannot_end_it(cloud, monkeypatch):
    monkeypatch.setattr(Supervisor, "_end_cluster", lambda _: None)
    cloud.job = PretendJob(1, log="out of memory")
    assert "out of memory" in cloud.launch(status=1)
    cloud.assert_only_results_are_left(instances=4)


@pytest.mark.cluster
def test_ctrl_c_during_the_job_leaves_nothing_running(cloud, monkeypatch):
    def interrupted(_):
        assert cloud.states() == ["running"] * 4
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr("dgsweep.launch.following.Follower._poll", interrupted)
    cloud.launch(status=130)
    cloud.assert_only_results_are_left(instances=4)


@pytest.mark.cluster
def test_ctrl_c_while_the_head_starts_leaves_nothing_running(cloud, monkeypatch):
    monkeypatch.setenv("WHEN_RAY_STARTS", f"kill -INT {os.getpid()}; sleep 3600")
    cloud.launch(status=130)
    cloud.assert_only_results_are_left(instances=1)


@pytest.mark.cluster
def test_without_capacity_a_launch_gives_up_with_the_reason(cloud, monkeypatch):
    def no_quota(*_, **__):
        raise EC2ClientError("VcpuLimitExceeded", "Your vCPU limit is 0.")

    monkeypatch.setattr(EC2Backend, "run_instances", no_quota)
    assert "VcpuLimitExceeded: Your vCPU limit is 0." in cloud.launch(status=1)
    cloud.assert_only_results_are_left(instances=0)


@pytest.mark.cluster
def test_a_role_that_has_not_reached_ec2_is_waited_for(cloud, monkeypatch):
    def no_role(*_, **__):
        raise EC2ClientError(
            "InvalidParameterValue", "IAM Instance Profile 'head' has no associated IAM Roles"
        )

    def give_up(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(EC2Backend, "run_instances", no_role)
    monkeypatch.setattr(
        "dgsweep.launch.ray_up.time", SimpleNamespace(time=time.time, sleep=give_up)
    )
    cloud.file.write_text(cloud.file.read_text().replace("wait_minutes: 0.001", "wait_minutes: 60"))
    assert "Waiting for AWS: InvalidParameterValue" in cloud.launch(status=130)


def test_down_ends_its_own_instances_and_lists_what_it_cannot_remove(cloud, monkeypatch):
    def start(cluster):
        tags = [
            {"ResourceType": "instance", "Tags": [{"Key": "ray-cluster-name", "Value": cluster}]}
        ]
        cloud.ec2.run_instances(ImageId=cloud.image, MinCount=1, MaxCount=1, TagSpecifications=tags)

    def refuse(*_, **__):
        raise EC2ClientError("UnauthorizedOperation", "You may not.")

    start(read_cluster_file(str(cloud.file)).name)
    start("another")
    with monkeypatch.context() as patch:
        patch.setattr(EC2Backend, "terminate_instances", refuse)
        assert cloud.instances()[0]["InstanceId"] in dgsweep("down", cloud.file, status=1).output
    assert "Nothing is left running" in dgsweep("down", cloud.file).output
    assert cloud.states() == ["terminated", "running"]


def start_someone_elses_head(cloud):
    tags = {"ray-cluster-name": read_cluster_file(str(cloud.file)).name, "ray-node-type": "head"}
    tagged = {"ResourceType": "instance", "Tags": [{"Key": k, "Value": v} for k, v in tags.items()]}
    cloud.ec2.run_instances(ImageId=cloud.image, MinCount=1, MaxCount=1, TagSpecifications=[tagged])


def test_a_cluster_that_starts_while_the_question_waits_is_left_alone(cloud, monkeypatch):
    monkeypatch.setattr("click.confirm", lambda *_, **__: start_someone_elses_head(cloud))
    assert "is in use" in dgsweep("launch", cloud.file, "demo", status=2).output
    assert cloud.states() == ["running"]


@pytest.mark.cluster
def test_an_old_job_ends_no_newer_cluster_and_a_typo_does_not_stop_down(cloud):
    cloud.job = PretendJob(1)
    cloud.launch(status=1)
    # A real supervisor ends with its head. This one's thread would go on to end the next.
    cloud.supervisor.join()
    start_someone_elses_head(cloud)
    assert "not that of the running cluster" in dgsweep("attach", cloud.file, status=2).output
    assert cloud.states().count("running") == 1
    cloud.file.write_text(cloud.file.read_text().replace("max_hours", "max_hour"))
    assert f"on {REGION} of AWS account" in dgsweep("down", cloud.file).output
    assert set(cloud.states()) == {"terminated"}


@pytest.mark.cluster
def test_a_head_that_hangs_is_given_up_and_not_kept(cloud, monkeypatch):
    class Launcher(subprocess.Popen):
        def wait(self, timeout=None):
            """Its time starts to run only once the head hangs."""
            wait_until((cloud.head / "hangs").exists)
            return super().wait(timeout)

    processes = SimpleNamespace(**vars(subprocess) | {"Popen": Launcher})
    monkeypatch.setattr("dgsweep.launch.ray_up.subprocess", processes)
    monkeypatch.setattr("dgsweep.launch.ray_up.LEAST_ATTEMPT_SECONDS", 0)
    monkeypatch.setenv("WHEN_RAY_STARTS", 'touch "$HEAD/hangs"; sleep 3600')
    assert "was not ready within wait_minutes" in cloud.launch("--keep", status=1)
    assert "running" not in cloud.states()


def test_nothing_is_made_before_the_answer_is_yes(cloud):
    said = CliRunner().invoke(main, ["launch", str(cloud.file), "demo"], input="n\n").output
    assert "198.51.100.7/32" in said and "Launch?" in said
    cloud.assert_untouched()
    assert not cloud.s3.list_buckets()["Buckets"]


def test_what_is_unsafe_or_missing_in_the_account_is_refused(cloud, bucket):
    assert "does not block all public access" in cloud.launch("--out", f"s3://{bucket}", status=2)
    Path("address").write_text("<html>")
    assert "--ssh-from" in cloud.launch(status=2)
    group = cloud.ec2.create_security_group(GroupName="open", Description="open")["GroupId"]
    cloud.ec2.authorize_security_group_ingress(GroupId=group, IpProtocol="-1", CidrIp="0.0.0.0/0")
    for change, message in [
        ({"SecurityGroupIds": [group]}, "open to the internet"),
        ({"ImageId": "resolve:ssm:/absent"}, "ParameterNotFound"),
        ({"InstanceType": "g0.huge"}, "g0.huge"),
    ]:
        cloud.edit(lambda node, change=change: node.update(change))
        assert message in cloud.launch(status=2)
    cloud.ec2.delete_security_group(GroupId=group)
    cloud.assert_untouched()


def test_only_a_dry_run_works_without_credentials(cloud, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert "cannot sign in to AWS" in cloud.launch(status=2)
    monkeypatch.setattr("boto3.Session", None)
    Path("address").unlink()
    assert "up to 4 × g5.2xlarge, spot" in cloud.launch("--dry-run")
    cloud.assert_untouched()
    assert not Path("runs").exists()


def test_an_on_demand_price_is_read_from_the_price_list(aws):
    account = Account(REGION)
    hourly = {"priceDimensions": {"A.B.C": {"pricePerUnit": {"USD": "0.1920000000"}}}}
    products = {"PriceList": [json.dumps({"terms": {"OnDemand": {"A.B": hourly}}})]}
    with Stubber(account.client("pricing", "us-east-1", attempts=1)) as price_list:
        price_list.add_response("get_products", products)
        assert on_demand_price(account, "m6i.xlarge") == 0.192
