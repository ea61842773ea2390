"""An S3 server on loopback: MinIO if TSF_TEST_MINIO gives the path of its binary, else moto."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

BUCKET = "tsf-test"
ACCESS_KEY = "dummy-access-key"
SECRET_KEY = "dummy-secret-key"
MINIO = os.environ.get("TSF_TEST_MINIO")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def admin_client(endpoint: str):
    """A plain botocore client, to arrange what tsf itself would not."""
    config = Config(retries={"total_max_attempts": 1})
    return botocore.session.Session().create_client(
        "s3",
        endpoint_url=endpoint,
        region_name="us-east-1",
        aws_access_key_id=ACCESS_KEY,
        aws_secret_access_key=SECRET_KEY,
        config=config,
    )


@contextmanager
def running_s3_server(folder: Path) -> Iterator[str]:
    """Yields the endpoint of a server that holds the empty `BUCKET`."""
    port = free_port()
    if MINIO:
        command = [MINIO, "server", str(folder / "data"), "--address", f"127.0.0.1:{port}"]
        command += ["--certs-dir", str(folder / "certs"), "--quiet"]
    else:
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    settings = {
        "MINIO_ROOT_USER": ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        "MINIO_UPDATE": "off",
    }
    with open(folder / "server.log", "wb") as log:
        server = subprocess.Popen(command, env=os.environ | settings, stdout=log, stderr=log)
    try:
        endpoint = f"http://127.0.0.1:{port}"
        _make_bucket_once_up(server, endpoint)
        yield endpoint
    finally:
        server.kill()
        server.wait()


def _make_bucket_once_up(server: subprocess.Popen, endpoint: str) -> None:
    client, deadline = admin_client(endpoint), time.monotonic() + 60
    while True:
        try:
            client.create_bucket(Bucket=BUCKET)
            return
        except (BotoCoreError, ClientError):
            if server.poll() is not None or time.monotonic() > deadline:
                raise
            time.sleep(0.1)
