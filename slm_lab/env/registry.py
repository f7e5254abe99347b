"""Finding an id in Gymnasium's registry: retired ids, and those that need an extra."""

import importlib
import io
import re
from contextlib import redirect_stderr, redirect_stdout
from importlib.util import find_spec
from types import ModuleType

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
    (r"(\w+)Deterministic-(v\d)", r"\1NoFrameskip-\2", "the standard preprocessing skips the same 4 frames"),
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
    """The registry's entry, and a notice if it is the successor of a retired id."""
    name = name.strip()
    if name.lower().startswith(("tensor/", "envpool/")) and not match_name(name, gym.registry):
        return _batched_entry(*name.split("/", 1)), None
    for pattern, successor, difference in () if _is_a_users(name) else _SUCCESSORS:
        if re.fullmatch(pattern, name, re.IGNORECASE):
            found, _ = look_up(re.sub(pattern, successor, name, flags=re.IGNORECASE))
            return found, f"{name} is retired, so {found.id} stands in for it: {difference}"
    if not match_name(name, gym.registry):
        _register_family(name)
    if known := match_name(name, gym.registry):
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


def import_quietly(module: str) -> ModuleType:
    """Some packages print their news in every process that imports them."""
    with redirect_stdout(None), redirect_stderr(io.StringIO()):
        return importlib.import_module(module)


def lacks_extra(what: str, extra: str) -> SpecError:
    return SpecError("env.name", f"{what} {needs_extra(extra)}")


def _batched_entry(family: str, task: str) -> EnvSpec:
    """These are kept out of Gymnasium's registry, since `gym.make` could not make them."""
    if family.lower() == "envpool":
        if not find_spec("envpool"):
            raise lacks_extra(f"envpool/{task}", "envpool")
        return pool_entry(task)
    if (known := match_name(task, TENSOR_TASKS)) is None:
        tasks = ", ".join(f"tensor/{one}" for one in TENSOR_TASKS)
        raise SpecError("env.name", f"there is no environment 'tensor/{task}'. Those shipped are {tasks}.")
    return EnvSpec(f"tensor/{known}", f"slm_lab.env.batched.tasks:{known.partition('-')[0]}")


def _is_a_users(name: str) -> bool:
    """Gymnasium keeps some retired ids in its registry, only to refuse them, and its Robotics for a retired binding."""
    entry = gym.registry[name].entry_point if name in gym.registry else "gymnasium."
    return not (entry if isinstance(entry, str) else str(getattr(entry, "__module__", ""))).startswith(
        ("gymnasium.", "gymnasium_robotics.")
    )


def _register_family(name: str) -> None:
    """Gymnasium does not know these ids until their packages are imported. An Atari id can look like any other."""
    if family := next((one for start, one in _FAMILIES.items() if re.match(start, name, re.IGNORECASE)), None):
        if not find_spec(family[0]):
            raise lacks_extra(name, family[1])
        import_quietly(family[0])
    elif name.lower().startswith("minatar/"):
        if not find_spec("minatar"):
            raise lacks_extra("MinAtar", "minatar")
        if "MinAtar/Breakout-v1" not in gym.registry:
            importlib.import_module("minatar.gym").register_envs()
    elif find_spec("ale_py"):
        importlib.import_module("ale_py")
    elif re.match(r"ALE/|\w+NoFrameskip-", name, re.IGNORECASE):
        raise lacks_extra("Atari", "atari")


def _with_its_extra(spec: EnvSpec) -> EnvSpec:
    for package, (extra, module) in _EXTRAS.items():
        if str(spec.entry_point).startswith(package) and not find_spec(module):
            raise lacks_extra(spec.id, extra)
    return spec
