"""What the launching computer and the head tell each other."""

from pydantic import BaseModel

JOB_FILE = "job.json"
# The head posts these to its mailbox: a folder, on S3 or on its disk, that outlives the cluster.
STATUS, LOG, REPORT = "status.json", "job.log", "report.zip"


class ClusterJob(BaseModel):
    cluster: str
    # The file's name in the head's job folder.
    sweep: str
    # On S3, or relative to the cluster's home on the head.
    store: str
    mailbox: str
    # The folders on the launching computer that get the report and, unless on S3, the store.
    report_to: str
    store_to: str | None = None
    # The user's own path for each one in the head's sweep file.
    origins: dict[str, str] = {}
    # In seconds since the epoch.
    deadline: float
    wait_minutes: float
    keep: bool
    # How the head ends the cluster: a shell command, then the instances of a region, if any.
    stop_command: str
    region: str | None = None
    # On AWS. A cluster's name can outlive its head, and be used again by someone else.
    head_id: str | None = None


class Status(BaseModel):
    job: ClusterJob
    # Rises for as long as the supervisor lives.
    beat: int = 0
    machines: str = ""
    log_length: int = 0
    # None until the job is over and its report is in the mailbox.
    exit_status: int | None = None
    ending: str = ""
    has_report: bool = False
