"""What the fork server of preloaded.py does once for all mounts. Nothing else imports this."""

import gc
from functools import cache

import boto3
from botocore.loaders import JSONFileLoader

import s3mountfs.cli.commands.mount
import s3mountfs.client.foreground
import s3mountfs.server.server
import s3mountfs.supervisor.service
import s3mountfs.worker.worker  # noqa: F401

JSONFileLoader.load_file = staticmethod(cache(JSONFileLoader().load_file))
boto3.Session("key", "secret", region_name="us-east-1").client("s3")  # Parses botocore's models.
gc.freeze()
