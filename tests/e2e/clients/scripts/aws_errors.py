"""Makes a call in each of AWS's protocols, and prints the error that boto3 reads."""

import os

import boto3
from botocore.exceptions import ClientError

CALLS: list[tuple[str, str, dict[str, str]]] = [
    ("s3", "list_buckets", {}),
    ("ec2", "describe_instances", {}),
    ("iam", "list_users", {}),
    ("route53", "list_hosted_zones", {}),
    ("dynamodb", "describe_table", {"TableName": "orders"}),
    ("lambda", "list_functions", {}),
    ("sqs", "list_queues", {}),
    ("cloudwatch", "list_metrics", {}),
    ("arc-region-switch", "list_plans", {}),
]

session = boto3.Session("AKIDEXAMPLE", "its-own-key", region_name="us-east-1")
for service, operation, parameters in CALLS:
    client = session.client(service, endpoint_url=os.environ["URL"] + "/refused")
    try:
        getattr(client, operation)(**parameters)
    except ClientError as error:
        print(service, error)
