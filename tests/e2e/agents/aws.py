"""Calls AWS with boto3. The arguments are the service, the operation and NAME=VALUE pairs."""

import sys

import boto3

service, operation, *pairs = sys.argv[1:]
parameters = dict(pair.split("=") for pair in pairs)
print(getattr(boto3.client(service), operation)(**parameters))
