"""math_util against values computed by other libraries. Each file names its source."""

import json
from pathlib import Path

import pytest
import torch
from torch import Tensor

from slm_lab.lib import math_util

FILES = sorted((Path(__file__).parents[2] / "data" / "reference").glob("*.json"))
STATISTICS = {"iqm", "probability_of_improvement"}  # these belong to another module
CASES = {path.stem: json.loads(path.read_text())["cases"] for path in FILES if path.stem not in STATISTICS}
FLAGS = {"dones", "terminated", "truncated"}
INDICES = {"actions", "indices"}
each_function = pytest.mark.parametrize("name", CASES)


def arguments(case, dtype=torch.float64, flags=torch.bool, device="cpu"):
    def convert(key, value):
        number_kind = torch.int64 if key in INDICES else dtype
        kind = flags if key in FLAGS else number_kind
        return torch.tensor(value, dtype=kind, device=device) if isinstance(value, list) else value

    return {key: convert(key, value) for key, value in case["inputs"].items()}


def call(name, inputs):
    result = getattr(math_util, name)(**inputs)
    return list(result) if isinstance(result, tuple) else [result]


def tensors(inputs):
    return {key: value for key, value in inputs.items() if isinstance(value, Tensor)}


def test_every_reference_file_is_here_and_names_its_source():
    assert len(CASES) >= 14
    assert all(json.loads(path.read_text())["source"] for path in FILES)


@each_function
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 1e-4)])
@pytest.mark.parametrize("float_flags", [False, True])
def test_results_match_the_reference(name, dtype, tolerance, float_flags):
    for case in CASES[name]:
        results = call(name, arguments(case, dtype, dtype if float_flags else torch.bool))
        expected = [torch.tensor(value, dtype=dtype) for value in case["expected"].values()]
        torch.testing.assert_close({case["name"]: results}, {case["name"]: expected}, rtol=tolerance, atol=tolerance)


@each_function
def test_inputs_are_neither_changed_nor_shared_with_results(name):
    for case in CASES[name]:
        inputs = arguments(case, flags=torch.float64)
        for result in call(name, inputs):
            result.fill_(123)
        torch.testing.assert_close(tensors(inputs), tensors(arguments(case, flags=torch.float64)), rtol=0, atol=0)


@each_function
def test_device_and_dtype_are_kept(name):
    for result in call(name, arguments(CASES[name][-1], torch.float16, device="meta")):
        assert (result.device.type, result.dtype) == ("meta", torch.float16)


@pytest.mark.parametrize("name", sorted(CASES.keys() - {"standardize"}))
def test_a_stray_trailing_axis_on_any_input_is_refused(name):
    inputs = arguments(max(CASES[name], key=lambda case: len(str(case["inputs"]))))
    for key in tensors(inputs).keys() - {"indices"}:
        with pytest.raises(ValueError, match="shape"):
            call(name, inputs | {key: inputs[key].unsqueeze(-1)})


@pytest.mark.parametrize("name", [name for name in CASES if "rewards" in CASES[name][0]["inputs"]])
def test_targets_and_advantages_carry_no_gradient(name):
    inputs = arguments(CASES[name][-1])
    for tensor in tensors(inputs).values():
        tensor.requires_grad_(tensor.is_floating_point())
    assert not any(result.requires_grad for result in call(name, inputs))
