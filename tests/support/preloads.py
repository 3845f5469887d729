"""What the fork server of preloaded.py does once for all mounts. Nothing else imports this."""

import gc
import importlib

import boto3

import s3mountfs.cli
import s3mountfs.client.foreground
import s3mountfs.server.server
import s3mountfs.supervisor.service
import s3mountfs.worker.worker
from tests.support.services import parse_botocore_models_once

for command in s3mountfs.cli.SUMMARIES:
    importlib.import_module(f"s3mountfs.cli.commands.{command}")
parse_botocore_models_once()
boto3.Session("key", "secret", region_name="us-east-1").client("s3")
gc.freeze()
