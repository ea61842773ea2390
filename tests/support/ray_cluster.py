"""A Ray cluster of two nodes that reaches nothing but loopback."""

import logging
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest


@contextmanager
def running_ray_cluster(**variables):
    """`variables` are for the nodes' environment too."""
    home = Path(tempfile.mkdtemp(prefix="ray", dir="/tmp"))  # Its sockets' paths must be short.
    # Without this file Ray asks clouds' metadata addresses where it is, even with usage stats off.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    variables |= {
        "HOME": str(home),
        "RAY_TMPDIR": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Or it swaps 127.0.0.1 for an outward address.
        "RAY_memory_monitor_refresh_ms": "0",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        ray = pytest.importorskip("ray")
        from ray._private import ray_constants
        from ray.cluster_utils import Cluster

        assert not ray_constants.ENABLE_RAY_CLUSTER, "Ray was imported before it was kept local"
        node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100 << 20}
        cluster = Cluster()
        try:
            cluster.add_node(**node, include_dashboard=False, temp_dir=str(home / "ray"))
            cluster.add_node(**node)
            ray.init(
                address=cluster.address,
                _node_ip_address="127.0.0.1",
                log_to_driver=False,
                logging_level=logging.ERROR,
            )
            yield ray
        finally:
            ray.shutdown()
            cluster.shutdown()
            shutil.rmtree(home, ignore_errors=True)
