"""Run on the head, in the cluster's home: leaves a supervisor behind and returns."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from dgsweep.launch.messages import JOB_FILE, ClusterJob
from dgsweep.launch.nodes import JOB
from dgsweep.launch.ray_job import RayJob
from dgsweep.launch.supervisor import Supervisor

_DETACHED = "--detached"


def main() -> None:
    home = Path.cwd()
    job = ClusterJob.model_validate_json((home / JOB / JOB_FILE).read_bytes())
    supervisor = Supervisor(job, home)
    if _DETACHED in sys.argv:
        supervisor.run(partial(RayJob, Path(os.environ["DGSWEEP_SUPERVISES"], "ray"), home))
        return
    # The first post is made now, so that the launch hears if the mailbox cannot be written.
    supervisor.post()
    with (home / "supervisor.log").open("wb") as log:
        subprocess.Popen(
            [sys.executable, "-P", "-m", __spec__.name, _DETACHED],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )


if __name__ == "__main__":
    main()
