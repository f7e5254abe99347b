"""Finding an id in Gymnasium's registry: retired ids, and those that need an extra."""

import importlib
import io
import re
from contextlib import redirect_stderr, redirect_stdout
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from slm_lab.env.batched.pool import pool_entry
from slm_lab.lib.errors import SpecError, match_name, needs_extra, suggest

TENSOR_TASKS = ("CartPole-v1", "Acrobot-v1", "Pendulum-v1", "MountainCar-v0", "MountainCarContinuous-v0")
_MUJOCO = "Ant|HalfCheetah|Hopper|Walker2d|Humanoid|Reacher|InvertedPendulum|InvertedDoublePendulum"
_OTHER_SIMULATOR = "the simulator differs, so scores are not comparable"
_SUCCESSORS = [
    (rf"Roboschool({_MUJOCO})-v\d", r"\1-v5", _OTHER_SIMULATOR),
    (rf"({_MUJOCO})BulletEnv-v0", r"\1-v5", _OTHER_SIMULATOR),
    (rf"({_MUJOCO}|HumanoidStandup|Swimmer|Pusher)-v[123]", r"\1-v5", "the model has changed a little"),
    (r"(\w+)Deterministic-(v\d)", r"\1NoFrameskip-\2", "the standard preprocessing skips the same 4 emulator frames"),
]
_NO_SUCCESSOR = {
    r"Roboschool.*": "Roboschool is discontinued, and MuJoCo has no such task",
    r"Unity.*|gridworld|3dball|2DBall|tennis": "it needs SLM Lab's own Unity binaries",
    r"vizdoom-v0": "it was SLM Lab's own wrapper. Install vizdoom and name one of its Gymnasium ids as module:Id-v0",
    r"playground/.*": "MuJoCo Playground runs on JAX and has no Gymnasium id",
    r"\w+-ram\w*-v\d": 'RAM ids are gone. Use ALE/Game-v5 with "kwargs": {"obs_type": "ram"}',
}
_EXTRAS = {
    "ale_py": ("atari", "cv2"),
    "gymnasium.envs.mujoco": ("mujoco", "mujoco"),
    "gymnasium.envs.box2d": ("box2d", "Box2D"),
    "minatar": ("minatar", "minatar"),
}
_FAMILIES = {  # by how their ids begin: the package that registers them, and its extra
    r"MiniGrid-|BabyAI-": ("minigrid", "minigrid"),
    r"Fetch|Hand(Reach|Manipulate)|(Point|Ant)Maze_|AdroitHand|FrankaKitchen": ("gymnasium_robotics", "robotics"),
    r"popgym-": ("popgym", "popgym"),
}


def look_up(name: str) -> tuple[EnvSpec, str | None]:
    """Returns the registry's entry, and a notice if it is the successor of a retired id."""
    name = name.strip()
    if name.lower().startswith(("tensor/", "envpool/")) and not match_name(name, gym.registry):
        return _batched_entry(*name.split("/", 1)), None
    for pattern, successor, difference in _SUCCESSORS:
        if re.fullmatch(pattern, name, re.IGNORECASE) and not _is_registered_by_user(name):
            entry, _ = look_up(re.sub(pattern, successor, name, flags=re.IGNORECASE))
            return entry, f"{name} is retired, so {entry.id} is used instead: {difference}"
    if not match_name(name, gym.registry):
        _register_family(name)
    known = match_name(name, gym.registry)
    if known:
        return _with_its_extra(gym.registry[known]), None
    for pattern, reason in _NO_SUCCESSOR.items():
        if re.fullmatch(pattern, name, re.IGNORECASE):
            raise SpecError("env.name", f"{name} is retired and has no successor: {reason}.")
    family, _, version = name.lower().rpartition("-v")
    versions = [spec for spec in gym.registry.values() if spec.id.lower().rpartition("-v")[0] == family]
    if versions and version.isdecimal() and all(int(version) < (spec.version or 0) for spec in versions):
        latest = max(versions, key=lambda spec: spec.version or 0)
        return _with_its_extra(latest), f"{name} is retired, so its successor {latest.id} is used"
    hint = "" if find_spec("ale_py") else ' If it is an Atari game: pip install "slm-lab[atari]"'
    raise SpecError("env.name", f"there is no environment '{name}'. {suggest(name, gym.registry)}".strip() + hint)


class _MujocoWithPlainJoints:
    def __init__(self, mujoco: Any) -> None:
        self.mujoco = mujoco
        self.mjtJoint = type("mjtJoint", (), {name: int(kind) for name, kind in mujoco.mjtJoint.__members__.items()})

    def __getattr__(self, name: str) -> Any:
        return getattr(self.mujoco, name)


def patch_robotics() -> None:
    """Lets Gymnasium-Robotics 1.4 run on a newer MuJoCo, whose enums do not equal the integers in its models."""
    utilities: Any = _import_quietly("gymnasium_robotics.utils.mujoco_utils")
    if not isinstance(utilities.mujoco, _MujocoWithPlainJoints):
        utilities.mujoco = _MujocoWithPlainJoints(utilities.mujoco)


def _import_quietly(module: str) -> ModuleType:
    """Imports a package that would print its news in every process."""
    with redirect_stdout(None), redirect_stderr(io.StringIO()):
        return importlib.import_module(module)


def require(module: str, extra: str, what: str) -> None:
    """Refuses `what` unless `module` is installed, and names the extra that brings it."""
    if not find_spec(module):
        raise SpecError("env.name", f"{what} {needs_extra(extra)}")


def _batched_entry(family: str, task: str) -> EnvSpec:
    """Returns an entry that is kept out of Gymnasium's registry, since `gym.make` could not make it."""
    if family.lower() == "envpool":
        require("envpool", "envpool", f"envpool/{task}")
        return pool_entry(task)
    known = match_name(task, TENSOR_TASKS)
    if known is None:
        tasks = ", ".join(f"tensor/{name}" for name in TENSOR_TASKS)
        raise SpecError(
            "env.name", f"there is no environment 'tensor/{task}'. The built-in tensor environments are {tasks}."
        )
    return EnvSpec(f"tensor/{known}", f"slm_lab.env.batched.tasks:{known.partition('-')[0]}")


def _is_registered_by_user(name: str) -> bool:
    """Returns whether other code than Gymnasium's has registered an id.

    Gymnasium and Gymnasium-Robotics keep some retired ids in the registry, so being there does not show that.
    """
    entry = gym.registry[name].entry_point if name in gym.registry else "gymnasium."
    module = entry if isinstance(entry, str) else str(getattr(entry, "__module__", ""))
    return not module.startswith(("gymnasium.", "gymnasium_robotics."))


def _register_family(name: str) -> None:
    """Gymnasium does not know these ids until their packages are imported. An Atari id can look like any other."""
    for prefix, (package, extra) in _FAMILIES.items():
        if re.match(prefix, name, re.IGNORECASE):
            require(package, extra, name)
            _import_quietly(package)
            return
    if name.lower().startswith("minatar/"):
        require("minatar", "minatar", "MinAtar")
        if "MinAtar/Breakout-v1" not in gym.registry:
            importlib.import_module("minatar.gym").register_envs()
    elif find_spec("ale_py"):
        importlib.import_module("ale_py")
    elif re.match(r"ALE/|\w+NoFrameskip-", name, re.IGNORECASE):
        require("ale_py", "atari", "Atari")


def _with_its_extra(spec: EnvSpec) -> EnvSpec:
    for package, (extra, module) in _EXTRAS.items():
        if str(spec.entry_point).startswith(package):
            require(module, extra, spec.id)
    return spec
