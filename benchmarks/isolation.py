"""Keeps trials from the network and from the user's credentials, since some peers call home."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

UNAVAILABLE = "skipped: no network namespace could be made (it takes Linux, `unshare` and `ip`)"
RESTARTED = "TSF_BENCH_RESTARTED"

QUIET = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "BUGGER_OFF": "true",  # Deep Lake's telemetry
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LITDATA_DISABLE_VERSION_CHECK": "1",
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYTHONWARNINGS": "ignore",
}


def in_namespace(*command: str) -> list[str]:
    """`command` with only loopback, and with shared memory of its own, which Mosaic litters."""
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    script = 'ip link set lo up && mount -t tmpfs tmpfs /dev/shm && exec "$@"'
    return ["unshare", *as_root, "--net", "--mount", "sh", "-c", script, "sh", *command]


def is_available() -> bool:
    try:
        return subprocess.run(in_namespace("true"), capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


def restart_inside() -> None:
    command = in_namespace(sys.executable, *sys.orig_argv[1:])
    os.execvpe(command[0], command, os.environ | {RESTARTED: "1"})


def has_restarted() -> bool:
    return RESTARTED in os.environ


def is_inside() -> bool:
    interfaces = [name for name, state in psutil.net_if_stats().items() if state.isup]
    return has_restarted() and interfaces == ["lo"]


def bare_environment(home: Path) -> dict[str, str]:
    """Variables built from nothing, around an empty home."""
    # Deep Lake 3 has no switch for its update check, but skips it while this file is fresh.
    last_check = home / ".activeloop" / "pypi_version.json"
    last_check.parent.mkdir(parents=True, exist_ok=True)
    last_check.write_text(json.dumps(["0.0.0", time.time()]))
    return QUIET | {"PATH": os.environ["PATH"], "HOME": str(home), "OPENBLAS_NUM_THREADS": "1"}


def s3_environment(endpoint: str) -> dict[str, str]:
    """All that a client needs to reach `endpoint`, and no way to real credentials or a proxy."""
    return QUIET | {
        "AWS_ENDPOINT_URL": endpoint,
        "S3_ENDPOINT_URL": endpoint,  # Mosaic's name for it
        "AWS_ALLOW_HTTP": "true",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_REGION": "us-east-1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
