"""Gymnasium-Robotics 1.4 on a newer MuJoCo, whose enums no longer equal the NumPy integers that its models hold."""

from typing import Any

from slm_lab.env.registry import import_quietly


class _WithPlainJoints:
    def __init__(self, mujoco: Any) -> None:
        self.mujoco = mujoco
        self.mjtJoint = type("mjtJoint", (), {name: int(kind) for name, kind in mujoco.mjtJoint.__members__.items()})

    def __getattr__(self, name: str) -> Any:
        return getattr(self.mujoco, name)


def mend_joint_kinds() -> None:
    """Without this, making any Fetch or Hand environment fails an assertion. Only that package's view is changed."""
    utilities: Any = import_quietly("gymnasium_robotics.utils.mujoco_utils")
    if not isinstance(utilities.mujoco, _WithPlainJoints):
        utilities.mujoco = _WithPlainJoints(utilities.mujoco)
