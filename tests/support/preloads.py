"""What the fork server of preloaded.py does once for all mounts. Nothing else imports this."""

import gc
import importlib

import botocore.session

import s3mountfs.cli
import s3mountfs.client.foreground
import s3mountfs.server.filesystem
import s3mountfs.server.server
import s3mountfs.supervisor.service
import s3mountfs.worker.worker
from tests.support.services import parse_botocore_models_once

for command in s3mountfs.cli.SUMMARIES:
    importlib.import_module(f"s3mountfs.cli.commands.{command}")
parse_botocore_models_once()
botocore.session.Session().create_client(
    "s3", "us-east-1", aws_access_key_id="key", aws_secret_access_key="secret"
)
gc.freeze()
