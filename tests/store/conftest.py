from tests.aws import aws, bucket, moto_server

__all__ = ["aws", "bucket", "moto_server"]
