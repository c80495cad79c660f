"""boto3 against servers that check each signature. The first argument names what to do."""

import gzip
import hashlib
import io
import json
import sys

import boto3
from boto3.s3.transfer import TransferConfig
from botocore.config import Config

ENDPOINT = sys.argv[2]
CONFIG = Config(retries={"total_max_attempts": 1}, s3={"addressing_style": "path"})
EVERYTHING = json.dumps(
    {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}]}
)


def client(service: str, **key: str):  # noqa: ANN201 (boto3 makes its classes as it runs)
    return boto3.client(service, "eu-west-1", endpoint_url=ENDPOINT, config=CONFIG, **key)


def session_key() -> None:
    """Sets moto up with its free calls, and prints a role's key as `credential_process` would."""
    iam = client("iam", aws_access_key_id="x", aws_secret_access_key="x")
    role = iam.create_role(RoleName="deploy", AssumeRolePolicyDocument=EVERYTHING)["Role"]["Arn"]
    iam.put_role_policy(RoleName="deploy", PolicyName="all", PolicyDocument=EVERYTHING)
    sts = client("sts", aws_access_key_id="x", aws_secret_access_key="x")
    key = sts.assume_role(RoleArn=role, RoleSessionName="agent")["Credentials"]
    print(json.dumps({"Version": 1, **key, "Expiration": key["Expiration"].isoformat()}))


def services() -> None:
    print(client("sts").get_caller_identity()["Arn"])
    sqs = client("sqs")
    queue = sqs.create_queue(QueueName="jobs")["QueueUrl"]
    sqs.send_message(QueueUrl=queue, MessageBody="é" * 50_000)
    print(len(sqs.receive_message(QueueUrl=queue)["Messages"][0]["Body"]))


def objects() -> None:
    s3 = client("s3")
    s3.create_bucket(Bucket="things", CreateBucketConfiguration={"LocationConstraint": "eu-west-1"})
    packed = gzip.compress(b"kept as it is")
    key = "a folder/é+%2F~(1).gz"
    s3.put_object(
        Bucket="things", Key=key, Body=packed, ContentEncoding="gzip", Metadata={"a": "b  c"}
    )
    print(s3.get_object(Bucket="things", Key=key)["Body"].read() == packed)
    print(s3.list_objects_v2(Bucket="things", Prefix="a folder/")["Contents"][0]["Key"] == key)
    large = hashlib.shake_128(b"seed").digest(11 << 20)
    # Alone, since a new SeaweedFS can fail one of several uploads that wait for its first volume.
    s3.put_object(Bucket="things", Key="whole", Body=large[: 1 << 20])
    parts = TransferConfig(multipart_threshold=5 << 20, multipart_chunksize=5 << 20)
    s3.upload_fileobj(io.BytesIO(large), "things", "large", Config=parts)
    print(s3.get_object(Bucket="things", Key="large")["Body"].read() == large)


def presign() -> None:
    print(client("s3").generate_presigned_url("get_object", {"Bucket": "things", "Key": "large"}))


{action.__name__: action for action in (session_key, services, objects, presign)}[sys.argv[1]]()
