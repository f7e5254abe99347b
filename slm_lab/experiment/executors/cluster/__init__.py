"""Running sessions on Ray.

Ray is only ever imported in a child process (driver.py), so it takes over none of the caller's signals, settings or
environment variables. Each node runs its sessions in the same supervised workers as a local run (node.py).
"""

from slm_lab.experiment.executors.cluster.executor import Cluster

__all__ = ["Cluster"]
