"""A greedy policy as one file that runs without this package, in torch or as ONNX."""

import json
import logging
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from slm_lab.algorithm import Algorithm
from slm_lab.algorithm.multi_agent import members_of
from slm_lab.lib.errors import InputError, RunError, needs_extra
from slm_lab.lib.spaces import Leaf
from slm_lab.process.user_code import describe
from slm_lab.runs.files import replacing
from slm_lab.trained.saved import Saved

METADATA = "slm_lab.json"


class Standalone(nn.Module):
    """`action, state = policy(*observation_parts, state[, action_mask])`, for one environment, without batching.

    The state is zeros at the start of an episode. It holds a flag, the stacked frames and the recurrent state.
    A Dict or Tuple action comes as its parts, one after another.
    """

    def __init__(self, algorithm: Algorithm) -> None:
        super().__init__()
        self.spaces, self.preprocess, self.net = algorithm.setup.spaces, algorithm.preprocess, algorithm.nets[0]
        self.choose = lambda features, mask: algorithm.choose(features, mask, None)[0]
        self.earlier = self.spaces.obs.size - self.spaces.obs.frame_size
        for parameter in self.parameters():  # no longer views of the optimiser's one tensor
            parameter.data = parameter.detach().clone()
        self.requires_grad_(False)

    def example(self) -> dict[str, Tensor]:
        inputs = {leaf.name: torch.zeros(leaf.shape, dtype=self._dtype(leaf)) for leaf in self.spaces.obs.leaves}
        inputs["state"] = torch.zeros(1 + self.earlier + self.net.state_size)
        if self.spaces.action.masked:
            inputs["action_mask"] = torch.ones(self.spaces.action.mask_size, dtype=torch.bool)
        return inputs

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        seen, count = self.spaces.obs, len(self.spaces.obs.leaves)
        frame, state = torch.cat([part.reshape(-1).float() for part in inputs[:count]]), inputs[count]
        mask = inputs[-1] if self.spaces.action.masked else torch.zeros(0, dtype=torch.bool)
        obs, kept = frame, [torch.ones(1)]
        if self.earlier:
            earlier = torch.where(state[:1] > 0, state[1 : 1 + self.earlier], frame.repeat(seen.stack - 1))
            obs = torch.cat([earlier, frame])
            kept.append(obs[seen.frame_size :])
        features, carried = self.net.step(obs[None], state[None, 1 + self.earlier :])
        if self.net.state_size:
            kept.append(carried[0])
        return *self._decode(self.choose(features, mask[None])[0]), torch.cat(kept) + 0 * state[:1]

    def _decode(self, action: Tensor) -> list[Tensor]:
        space = self.spaces.action
        if space.has_numbers:
            centre, radius, low, high = (torch.tensor(part.tolist(), dtype=torch.float64) for part in space.scaling)
            action = torch.minimum(torch.maximum(centre + radius * action.double(), low), high)
            action = action.round() if "int" in space.env_dtype else action
        else:
            action = action + torch.tensor(space.low).long()
        if not space.parts:
            return [action.reshape(space.env_shape).to(getattr(torch, space.env_dtype))]
        parts = [(part, action.reshape(-1)[part.place].reshape(part.shape)) for part in space.parts]
        return [
            (x if "float" in part.dtype else x.double().round()).to(getattr(torch, part.dtype)) for part, x in parts
        ]

    def _dtype(self, leaf: Leaf) -> torch.dtype:
        return torch.int64 if leaf.categories else torch.uint8 if leaf.pixels and not leaf.fractional else torch.float32


def export(saved: Saved, onnx: bool, out: Path | None, agent: str | None = None) -> tuple[Path, dict[str, Any]]:
    """Write the file, and return its path and the description of its inputs that it holds."""
    if out and out.is_dir():
        raise InputError(
            f"--out {out} is a folder. Name a file, such as {out / ('policy.onnx' if onnx else 'policy.pt2')}"
        )
    spec, algorithm, name = saved.load()
    if not algorithm.nets:
        raise InputError(f"{spec.algorithm.keys.name} has no net to export")
    if onnx and not (find_spec("onnx") and find_spec("onnxscript")):
        raise InputError(f"ONNX {needs_extra('onnx')}")
    algorithm, suffix = _of_an_agent(algorithm, agent)
    policy = Standalone(algorithm).eval()
    inputs = policy.example()
    described = [
        {"name": key, "shape": list(x.shape), "dtype": str(x.dtype).removeprefix("torch.")} for key, x in inputs.items()
    ]
    actions = [part.name for part in policy.spaces.action.parts] or ["action"]
    about = {"env": spec.env.name, "weights": name, "inputs": described, "outputs": [*actions, "next_state"]}
    path = out or saved.folder.path / "export" / f"{name}{suffix}.{'onnx' if onnx else 'pt2'}"
    path.parent.mkdir(parents=True, exist_ok=True)
    for library in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(library).setLevel(logging.ERROR)
    with warnings.catch_warnings(), replacing(path) as file:
        warnings.simplefilter("ignore")
        try:
            program = torch.export.export(policy, tuple(inputs.values()))
            if onnx:
                file.write(_as_onnx(program, list(inputs), about))
            else:
                torch.export.save(program, file, extra_files={METADATA: json.dumps(about)})
        except OSError:
            raise
        except Exception as error:
            raise RunError(f"the policy could not be exported: {describe(error).splitlines()[0]}") from error
    return path, about


def _of_an_agent(algorithm: Algorithm, agent: str | None) -> tuple[Algorithm, str]:
    """And what tells its file from those of other kinds of agent."""
    members, team = members_of(algorithm), algorithm.setup.spaces.team
    if agent is None and len(members) == 1:
        return algorithm, ""
    if team is None:
        raise InputError("--agent is for a run of several agents, and this has one")
    if (k := next((k for k, kind in enumerate(team.kinds) if agent in kind.agents), None)) is None:
        raise InputError(f"a file holds one agent's policy. Name it with --agent, from: {', '.join(team.agents)}"[:500])
    return members[k], f"_kind{k}" if members[1:] else ""


def _as_onnx(program: torch.export.ExportedProgram, names: list[str], about: dict[str, Any]) -> bytes:
    converted = torch.onnx.export(program, input_names=names, output_names=about["outputs"], verbose=False)
    assert converted is not None
    converted.model.metadata_props[METADATA] = json.dumps(about)
    return bytes(converted.model_proto.SerializeToString())
