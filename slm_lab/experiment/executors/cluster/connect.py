"""Starting a private Ray instance, or joining a cluster. Only the driver does, since it changes the environment."""

import logging
import math
import os
import secrets
import socket
from pathlib import Path
from typing import Any, NamedTuple

from slm_lab.lib.errors import InputError
from slm_lab.process.machine import available_cpus

REAL_HOME = "SLM_LAB_REAL_HOME"


class ClusterRequest(NamedTuple):
    address: str  # local, auto or HOST:PORT
    cpu: float  # for each worker
    gpu: float
    most_workers: int
    scratch: str


def private_environment(scratch: Path) -> dict[str, str]:
    """Returns variables under which Ray listens on loopback alone, contacts nothing, and touches no user's file.

    Ray asks the metadata servers of three clouds which one it is in, even with usage statistics off, unless the home
    folder holds a cluster configuration. So the instance gets a home of its own, with an empty one.
    """
    (scratch / "ray_bootstrap_config.yaml").write_text("{}\n")
    kept = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    return kept | {
        REAL_HOME: str(Path.home()),
        "HOME": str(scratch),
        "RAY_TMPDIR": str(scratch),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this keeps the node on 127.0.0.1
        "RAY_AUTH_MODE": "token",  # other users of this machine can reach loopback too
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }


def connect(request: ClusterRequest) -> Any:
    """Returns the `ray` module, connected."""
    options: dict[str, Any] = {"address": request.address, "logging_level": logging.ERROR, "log_to_driver": False}
    if request.address == "local":
        environment = private_environment(Path(request.scratch))
        os.environ.clear()
        os.environ.update(environment)
        options |= {"include_dashboard": False, "num_cpus": available_cpus(), "object_store_memory": 10**9}
    elif request.address != "auto":
        _check_listening(request.address)
    import ray

    try:
        ray.init(**options)
    except Exception as error:
        raise InputError(f"--ray {request.address}: cannot connect. {str(error).strip().splitlines()[0]}") from error
    return ray


def capacity(ray: Any, request: ClusterRequest) -> int:
    """Returns how many workers the living nodes can hold."""
    wanted = {name: amount for name, amount in (("CPU", request.cpu), ("GPU", request.gpu)) if amount}
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    room = 0
    for node in nodes:
        room += min(math.floor(node.get(name, 0) / amount + 1e-9) for name, amount in wanted.items())
    if not room:
        asked = " and ".join(f"{amount:g} {name}" for name, amount in wanted.items())
        most = " and ".join(f"{max((node.get(name, 0) for node in nodes), default=0):g} {name}" for name in wanted)
        raise InputError(f"meta.search_resources: a worker asks for {asked}, but no Ray node has more than {most}")
    return min(room, request.most_workers)


def _check_listening(address: str) -> None:
    """Refuses a wrong address, which Ray itself would retry for minutes."""
    host, _, port = address.removeprefix("ray://").rpartition(":")
    if not (host and port.isdecimal() and int(port) < 65536):
        raise InputError(f"--ray {address}: should be local, auto or HOST:PORT")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except OSError as error:
        raise InputError(f"--ray {address}: nothing answers there ({error.strerror or error})") from error
