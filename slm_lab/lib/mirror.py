"""NumPy arrays as tensors on a device."""

import numpy as np
import torch
from torch import Tensor

from slm_lab.lib.batch import staying


class Mirror:
    """On the CPU a tensor shares its array's memory. On a GPU it is a copy, which is brought up to date on request."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._copies: dict[int, tuple[Tensor, Tensor]] = {}  # on the host and on the device, by the array's identity
        self._arrays: list[np.ndarray] = []  # kept alive, so that no identity is used twice

    def __call__(self, array: np.ndarray) -> Tensor:
        """Returns the array's tensor. Views of one array are not known to overlap: slice the tensor instead."""
        if self.device.type == "cpu":
            return staying(array)
        if id(array) not in self._copies:
            on_host = torch.from_numpy(array)
            self._copies[id(array)] = on_host, on_host.to(self.device)
            self._arrays.append(array)
        return self._copies[id(array)][1]

    def upload(self) -> None:
        for on_host, on_device in self._copies.values():
            on_device.copy_(on_host)

    def download(self, rows: slice | None = None) -> None:
        for on_host, on_device in self._copies.values():
            if rows is None:
                on_host.copy_(on_device)
            else:
                on_host[rows].copy_(on_device[rows])
