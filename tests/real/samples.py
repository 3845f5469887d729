"""Small inputs that several tests of the second suite need."""

import io
import json
from pathlib import Path

from PIL import Image

from tests.support import Service, random_bytes
from tests.support.sandbox import ACCESS_KEY, SECRET_KEY


def picture(seed: int | str, format: str = "JPEG") -> bytes:
    buffer = io.BytesIO()
    Image.frombytes("RGB", (32, 24), random_bytes(32 * 24 * 3, seed)).save(buffer, format)
    return buffer.getvalue()


def credentials_file(path: Path, server: Service, **changes: object) -> Path:
    arguments = {
        "aws_access_key_id": ACCESS_KEY,
        "aws_secret_access_key": SECRET_KEY,
        "aws_session_token": None,
        "endpoint_url": server.url,
        "region_name": "us-east-1",
        "verify": str(server.ca_bundle) if server.ca_bundle else True,
        "use_ssl": server.url.startswith("https"),
    }
    path.write_text(json.dumps(arguments | changes))
    return path
