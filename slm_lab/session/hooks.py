"""Users' hooks, as an observer of their session."""

import inspect
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from slm_lab.env.attributes import Opaque, Restorer, Saver
from slm_lab.lib.alerts import warn
from slm_lab.lib.errors import RunError
from slm_lab.lib.hook import Hook
from slm_lab.session.events import Row, SessionObserver

if TYPE_CHECKING:
    from slm_lab.session.live import LiveSession


class Hooks(SessionObserver):
    """It is also the session as the hooks see it."""

    def __init__(self, session: "LiveSession", hooks: list[Hook]) -> None:
        self._session, self._hooks, self._started = session, hooks, False
        self.row: Mapping[str, float] = {}

    @property
    def frame(self) -> int:
        return self._session.frame

    def stop(self) -> None:
        self._session.stopping.halt()

    def call_envs(self, method: str, *args: Any) -> list[Any]:
        if self._session.spec.offline:
            raise RunError("call_envs has nothing to reach: offline learning has no training environment.")
        if (collector := self._session.collector) is None:
            raise RunError("call_envs cannot reach the environments of actors or workers. Set their number to 0.")
        return collector.call_envs(method, args)

    def on_start(self, session: "LiveSession") -> None:
        for hook in [] if self._started else self._hooks:
            hook.on_start(self)
        self._started = True

    def on_log(self, session: "LiveSession", row: Row) -> None:
        self.row = dict(row)
        for hook in self._hooks:
            hook.on_log(self)

    def on_evaluation(self, session: "LiveSession", row: Row) -> None:
        self.row = dict(row)
        for hook in self._hooks:
            hook.on_evaluation(self)

    def on_end(self, session: "LiveSession") -> None:
        for hook in self._hooks:
            hook.on_end(self)

    def state_dict(self) -> dict[str, Any]:
        return {"row": dict(self.row), "hooks": [self._attributes(hook) for hook in self._hooks]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.row, self._started = state["row"], True
        for hook, saved in zip(self._hooks, state["hooks"], strict=True):
            for name, value in saved.items():
                try:
                    Restorer(inspect.getmodule(type(hook))).restore_attributes({name: value}, hook)
                except Opaque as reason:
                    _lost(hook, name, reason)

    def _attributes(self, hook: Hook) -> dict[str, Any]:
        saved = {}
        for name, value in vars(hook).items():
            try:
                saved[name] = Saver([hook, self]).save(value)
            except Opaque as reason:
                _lost(hook, name, reason)
        return saved


def _lost(hook: Hook, name: str, reason: Opaque) -> None:
    what = f"{type(hook).__name__}.{name}"
    warn(f"unsaved {what}", f"{what} is not kept in checkpoints, since {reason}. A resumed run has it as it was made.")
