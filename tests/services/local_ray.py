"""A Ray on loopback that reports nothing and looks for no cloud. Import this before Ray."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from unittest import mock

os.environ |= {
    "RAY_USAGE_STATS_ENABLED": "0",
    # With no cluster, Ray takes the loopback address and does not look for another.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


@contextlib.contextmanager
def running(**options: object) -> Iterator[None]:
    import ray

    # The API server asks the clouds' metadata services which one it is on, even with reporting off.
    with (
        tempfile.TemporaryDirectory(prefix="ray") as folder,
        mock.patch("ray._private.node.Node.start_api_server"),
    ):
        ray.init(
            "local",
            num_cpus=2,
            num_gpus=0,
            resources={"TPU": 0},
            include_dashboard=False,
            log_to_driver=False,
            _temp_dir=folder,
            **options,
        )
        try:
            yield
        finally:
            ray.shutdown()
