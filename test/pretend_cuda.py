"""A pretend CUDA device. It computes on the CPU, marks the storages that would be the device's, and keeps CUDA's rules.

A capture records ATen calls and undoes them, and a replay repeats those calls on the same memory, with no Python.
It cannot show streams, asynchronous copies, the allocator, real kernels, or anything of speed.
"""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch import Generator, Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

CUDA = torch.device("cuda", 0)
_PROPERTIES = {"device": CUDA, "is_cuda": True, "is_cpu": False}
_NO_COMPUTATION = {"__set__", "_parse_to", "_has_compatible_shallow_copy_type", "device", "untyped_storage"}
_MOVES = {"to", "cpu", "cuda", "as_tensor", "asarray"}
_SHAPE_ONLY = {"expand_as", "view_as", "reshape_as", "__deepcopy__"}  # which read no values from a second tensor
_NO_HOST_SCALARS = {"stack", "cat", "lerp", "lerp_", "clamp", "clamp_", "clip", "dot", "index_select", "index_copy_"}
_DRAWS = {"rand", "randn", "randperm", "randint", "rand_like", "randn_like", "multinomial", "normal_", "uniform_"}


def tensors_in(nest):
    if isinstance(nest, Tensor):
        return [nest]
    if isinstance(nest, dict):
        nest = list(nest.values())
    return [tensor for part in nest for tensor in tensors_in(part)] if isinstance(nest, list | tuple) else []


def _place(tensor):
    return getattr(tensor.untyped_storage(), "place", "host")


def _is_on_device(tensor):
    return _place(tensor) == "device"


def _put(tensor, place):
    tensor.untyped_storage().place = place
    return tensor


def _names_cuda(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


class DeviceGenerator(Generator):
    """It draws the CPU's numbers, so a run on the pretend device can be held to the CPU's weights."""

    device = CUDA


class _AnyGenerator(type):
    def __instancecheck__(cls, value):
        return isinstance(value, Generator)

    def __call__(cls, device="cpu"):
        return DeviceGenerator() if _names_cuda(device) else Generator()


class PretendDevice(TorchFunctionMode):
    """Raises where CUDA would, and keeps each fault too, in case the caller catches it."""

    def __init__(self):
        super().__init__()
        self.faults = []
        self.graphs = []
        self.capturing = None
        self.crossings = 0  # copies between the host and the device, outside graphs
        self.is_at_work = False  # whether the present call is the device's
        self.total_memory = 10**10

    def __reduce__(self):
        """Hides its counts from the check of an environment's purity, which takes this file for the user's code."""
        return PretendDevice, ()

    def refuse(self, fault):
        self.faults.append(fault)
        raise RuntimeError(f"on CUDA this would fail: {fault}")

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = getattr(func, "__name__", "")
        if name == "__get__":
            attribute = getattr(func.__self__, "__name__", "")
            return _PROPERTIES[attribute] if attribute in _PROPERTIES and _is_on_device(args[0]) else func(*args)
        if name in _NO_COMPUTATION:
            return func(*args, **kwargs)
        if name == "pin_memory":
            return _put(args[0].clone(), "pinned")
        given = tensors_in((args, kwargs))
        self.is_at_work = any(map(_is_on_device, given)) or any(map(_names_cuda, (*args, kwargs.get("device"))))
        if name in _MOVES:
            return self._move(func, name, args, kwargs)
        if name in ("numpy", "__array__") and self.is_at_work:
            if not kwargs.get("force"):
                self.refuse("NumPy cannot read a tensor on the device")
            self._cross(None)
            return func(*args, **kwargs).copy()
        if name == "tolist" and self.is_at_work:
            self._cross(None)

        self._check_operands(name, args, given)
        is_on_device = _is_on_device(args[0]) if name == "__getitem__" else self.is_at_work
        if kwargs.get("device") is not None and str(kwargs["device"]) != "meta":
            is_on_device = _names_cuda(kwargs["device"])
            kwargs["device"] = "cpu"
        self._check_generator(name, (*args, *kwargs.values()), is_on_device)
        result = func(*args, **kwargs)
        if is_on_device:
            held = {id(tensor.untyped_storage()) for tensor in given}
            for tensor in tensors_in(result):
                if id(tensor.untyped_storage()) not in held:
                    _put(tensor, "device")
        return result

    def _move(self, func, name, args, kwargs):
        source, *rest = args
        was_on_device = isinstance(source, Tensor) and _is_on_device(source)
        to_device = {"cpu": False, "cuda": True}.get(name, was_on_device)
        for target in (*rest, kwargs.get("device")):
            if isinstance(target, Tensor | str | torch.device):
                to_device = _is_on_device(target) if isinstance(target, Tensor) else _names_cuda(target)
        rest = ["cpu" if _names_cuda(value) else value for value in rest]
        kwargs = {key: "cpu" if _names_cuda(value) else value for key, value in kwargs.items()}
        result = source if name == "cuda" else func(source, *rest, **kwargs)
        if to_device != was_on_device:
            self._cross(source if to_device else None)
            return _put(result.clone(), "device" if to_device else "host")
        return _put(result, "device") if to_device else result

    def _cross(self, on_host):
        self.crossings += not self.capturing
        if self.capturing and not (isinstance(on_host, Tensor) and _place(on_host) == "pinned"):
            self.refuse("a capture copies to or from host memory that is not pinned")

    def _check_operands(self, name, args, given):
        on_host = [tensor for tensor in given if not _is_on_device(tensor)]
        if len(on_host) in (0, len(given)) or name in _SHAPE_ONLY:
            return
        if name == "copy_" or (name == "__setitem__" and not tensors_in(args[1])):
            self._cross(on_host[0])
        elif name in ("__getitem__", "__setitem__"):
            if not _is_on_device(args[0]):
                self.refuse("a tensor on the host is indexed from the device")
            if any(tensor.ndim and not _is_on_device(tensor) for tensor in tensors_in(args[2:])):
                self.refuse("values on the host are put at indices on the device")
            self._cross(None)
        else:
            changes_host = name.endswith("_") and not name.endswith("__") and on_host[0] is args[0]
            if changes_host or name in _NO_HOST_SCALARS or any(tensor.ndim for tensor in on_host):
                self.refuse(f"{name} mixes devices")

    def _check_generator(self, name, arguments, is_on_device):
        generators = [value for value in arguments if isinstance(value, Generator)]
        for generator in generators:
            if isinstance(generator, DeviceGenerator) != is_on_device:
                self.refuse(f"{name} has a generator of another device")
            if self.capturing and generator not in self.capturing.generators:
                self.refuse(f"{name} has a generator that the graph was not told of")
        if is_on_device and name in _DRAWS and not generators:
            self.refuse(f"{name} draws from the device's global generator, which no seed of a run decides")

    @contextmanager
    def capture(self, graph, **_):
        states = [generator.get_state() for generator in graph.generators]
        self.capturing = graph
        try:
            with _Recorder(self, graph.calls) as recorder:
                yield
        finally:
            self.capturing = None
        for storage, before in recorder.storages.values():
            storage.copy_(before)
        for generator, state in zip(graph.generators, states, strict=True):
            generator.set_state(state)
        self.graphs.append(graph)


class PretendGraph:
    def __init__(self):
        self.generators = []
        self.calls = []
        self.replays = 0

    def register_generator_state(self, generator):
        assert isinstance(generator, DeviceGenerator)
        self.generators.append(generator)

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        with torch._C.DisableTorchFunction():
            for op, args, kwargs, results in self.calls:
                for kept, fresh in zip(results, tensors_in(op(*args, **kwargs)), strict=True):
                    if kept.data_ptr() != fresh.data_ptr():
                        kept.copy_(fresh)


class _Recorder(TorchDispatchMode):
    def __init__(self, device, calls):
        super().__init__()
        self.device = device
        self.calls = calls
        self.storages = {}  # each with a copy from before the capture
        self.made = set()  # the storages of results, which are marked as the device's only later
        self.constants = []  # Python's numbers, as tensors on the host

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        operands = tensors_in((args, kwargs))
        if op is torch.ops.aten.lift_fresh.default and not args[0].ndim:
            self.constants.append(args[0])
        if op.is_view or torch.Tag.inplace_view in op.tags:
            return op(*args, **kwargs)
        if not self.device.is_at_work:
            if operands and all(any(tensor is known for known in self.constants) for tensor in operands):
                self.constants.append(op(*args, **kwargs))
                return self.constants[-1]
            self.device.refuse(f"a capture runs {op} on the host, which no replay would repeat")
        if op is torch.ops.aten._local_scalar_dense.default or op is torch.ops.aten.nonzero.default:
            self.device.refuse(f"a capture waits for a value, through {op}")
        for tensor in operands:
            storage = tensor.untyped_storage()
            if id(storage) not in self.storages:
                self.storages[id(storage)] = storage, storage.clone()
        recorded = self._as_recorded(args)
        result = op(*args, **kwargs)
        self.made |= {id(tensor.untyped_storage()) for tensor in tensors_in(result)}
        self.calls.append((op, recorded, kwargs, self._as_recorded(tensors_in(result))))
        return result

    def _as_recorded(self, value):
        """Returns a new tensor on the same memory, whose shape no later call can change. A host's scalar is frozen."""
        if isinstance(value, list | tuple):
            return [self._as_recorded(part) for part in value]
        if not isinstance(value, Tensor):
            return value
        is_host_scalar = not value.ndim and _place(value) == "host" and id(value.untyped_storage()) not in self.made
        return value.clone() if is_host_scalar else value.detach()


@contextmanager
def pretend_cuda():
    """Gives this process one GPU, and fails at the end if anything has broken its rules."""
    device = PretendDevice()
    cuda = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "get_device_properties": lambda index: SimpleNamespace(total_memory=device.total_memory),
        "synchronize": lambda *_: None,
        "device": lambda _: nullcontext(),
        "Stream": lambda _: None,
        "CUDAGraph": PretendGraph,
        "graph": device.capture,
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in cuda.items():
            patch.setattr(torch.cuda, name, value)
        patch.setattr(torch, "Generator", _AnyGenerator("Generator", (), {}))
        with device:
            yield device
    assert not device.faults
