"""The private bucket that holds the results."""

from botocore.exceptions import ClientError

from dgsweep.errors import InputError
from dgsweep.launch.aws.account import Account, error_code, tolerating

_BLOCKS = ("BlockPublicAcls", "IgnorePublicAcls", "BlockPublicPolicy", "RestrictPublicBuckets")


class Bucket:
    def __init__(self, account: Account, name: str) -> None:
        self._account, self.name = account, name

    def region(self) -> str | None:
        """Returns the bucket's region, or None if there is no such bucket."""
        try:
            # Names are global, so a stranger could have taken the one that we would choose.
            found = self._account.client("s3").head_bucket(
                Bucket=self.name, ExpectedBucketOwner=self._account.id
            )
        except ClientError as error:
            if error_code(error) in ("404", "NoSuchBucket"):
                return None
            raise InputError(
                f"cannot use the bucket {self.name} ({error_code(error)}): it belongs to another"
                " account, or you may not read it. --out s3://BUCKET/FOLDER names another."
            ) from error
        return found.get("BucketRegion") or self._account.region

    def check_private(self) -> None:
        """Refuses a bucket that allows public access. It is the user's, so it is not changed."""
        s3 = self._account.client("s3")
        with tolerating("NoSuchPublicAccessBlockConfiguration"):
            blocks = s3.get_public_access_block(Bucket=self.name)["PublicAccessBlockConfiguration"]
            if all(blocks.get(name) for name in _BLOCKS):
                return
        raise InputError(
            f"the bucket {self.name} does not block all public access; turn that on in its"
            " permissions, or name a new bucket"
        )

    def create(self) -> None:
        s3, region = self._account.client("s3"), self._account.region
        # S3 refuses to be told its first region.
        place = {"CreateBucketConfiguration": {"LocationConstraint": region}}
        s3.create_bucket(Bucket=self.name, **({} if region == "us-east-1" else place))
        s3.put_public_access_block(
            Bucket=self.name, PublicAccessBlockConfiguration=dict.fromkeys(_BLOCKS, True)
        )
        encrypted = {"ApplyServerSideEncryptionByDefault": {"SSEAlgorithm": "AES256"}}
        s3.put_bucket_encryption(
            Bucket=self.name, ServerSideEncryptionConfiguration={"Rules": [encrypted]}
        )
        # The parts that a reclaimed worker had uploaded would bill unseen.
        tidy = {
            "ID": "drop-unfinished-uploads",
            "Status": "Enabled",
            "Filter": {"Prefix": ""},
            "AbortIncompleteMultipartUpload": {"DaysAfterInitiation": 1},
        }
        s3.put_bucket_lifecycle_configuration(
            Bucket=self.name, LifecycleConfiguration={"Rules": [tidy]}
        )
