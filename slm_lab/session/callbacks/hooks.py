"""Users' hooks, as a callback of their session."""

from collections.abc import Mapping
from typing import Any

from slm_lab.env.snapshot.attributes import Opaque, Saver
from slm_lab.lib.errors import RunError
from slm_lab.lib.hook import Hook
from slm_lab.lib.notices import warn
from slm_lab.session.callbacks.base import Callback, SessionView
from slm_lab.session.scores import Row
from slm_lab.session.user_state import restore_attributes


class Hooks(Callback):
    """Calls the user's hooks, and serves as the session that they are given."""

    def __init__(self, session: SessionView, hooks: list[Hook]) -> None:
        super().__init__(session)
        self.row: Mapping[str, float] = {}
        self._hooks = hooks
        self._is_resumed = False

    @property
    def frame(self) -> int:
        return self.session.driver.frame

    def stop(self) -> None:
        self.session.stopping.halt()

    def call_envs(self, method: str, *args: Any) -> list[Any]:
        if self.session.driver.envs:
            return self.session.driver.envs.call(method, args)
        if self.session.spec.driver.processes:
            raise RunError("call_envs cannot reach the environments of actors or workers. Set their number to 0.")
        raise RunError("call_envs cannot be used in offline training, which has no training environment.")

    def on_start(self) -> None:
        if not self._is_resumed:
            for hook in self._hooks:
                hook.on_start(self)

    def on_log(self, row: Row) -> None:
        self.row = dict(row)
        for hook in self._hooks:
            hook.on_log(self)

    def on_evaluation(self, row: Row) -> None:
        self.row = dict(row)
        for hook in self._hooks:
            hook.on_evaluation(self)

    def on_end(self) -> None:
        for hook in self._hooks:
            hook.on_end(self)

    def state_dict(self) -> dict[str, Any]:
        return {"row": dict(self.row), "hooks": [self._attributes(hook) for hook in self._hooks]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.row = state["row"]
        self._is_resumed = True
        for hook, saved in zip(self._hooks, state["hooks"], strict=True):
            for name, value in saved.items():
                try:
                    restore_attributes(hook, {name: value})
                except Opaque as reason:
                    _warn_of_loss(hook, name, reason)

    def _attributes(self, hook: Hook) -> dict[str, Any]:
        saved = {}
        for name, value in vars(hook).items():
            try:
                saved[name] = Saver([hook, self]).save(value)
            except Opaque as reason:
                _warn_of_loss(hook, name, reason)
        return saved


def _warn_of_loss(hook: Hook, name: str, reason: Opaque) -> None:
    what = f"{type(hook).__name__}.{name}"
    warn(
        "unsaved", f"{what} is not saved in checkpoints, since {reason}. After a resume it has its initial value.", what
    )
