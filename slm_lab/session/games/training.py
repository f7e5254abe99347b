"""The training environments of a session whose environment is a game."""

from typing import Any

from slm_lab.algorithm import Algorithm
from slm_lab.env import Episode, Inexact
from slm_lab.env.snapshot.attributes import Opaque
from slm_lab.lib.seeds import torch_stream
from slm_lab.policy import Policy
from slm_lab.session.games.lineups import SeatedLineup, named_player
from slm_lab.session.games.players import player_of
from slm_lab.session.games.pool import PoolLineup
from slm_lab.session.training_envs import Finished, TrainingEnvs
from slm_lab.spec.model import Spec


class GameEnvs(TrainingEnvs):
    """Every player's move is a frame, and only the learner's is a row of a rollout."""

    def __init__(self, spec: Spec, seed: int, policy: Policy, **options: Any) -> None:
        self.lineup = _training_lineup(spec, policy, seed)
        super().__init__(spec, seed, lineup=self.lineup, **options)

    def count_step(self, restarted: list[int], finished: list[Episode]) -> int:
        other_steps = self.vec.take_other_steps()
        self.frame += self.count + other_steps
        self.idle_rows -= other_steps
        self.finished += [Finished(self.frame, *episode[1:]) for episode in finished]
        self.lineup.reach(self.frame)
        return len(restarted)

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict() | {"other_steps": self.vec.adapter.other_steps}
        try:
            return state | {"lineup": self.lineup.state_dict()}
        except Opaque as reason:
            return state | {"unsaved": reason.cause}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restores the opponents first, since any new games that a resume must start are theirs to open."""
        try:
            if "unsaved" in state:
                raise Opaque(state["unsaved"])
            self.lineup.load_state_dict(state["lineup"])
        except Opaque as reason:
            super().load_state_dict(state)
            self.restart(Inexact(f"the opponent cannot be saved, since {reason.cause}"))
        else:
            super().load_state_dict(state)
        self.vec.adapter.other_steps = state["other_steps"]


def training_envs(spec: Spec, seed: int, policy: Policy, **options: Any) -> TrainingEnvs:
    """Returns the environments in which `policy` is trained, with the options of their `VecEnv`."""
    return GameEnvs(spec, seed, policy, **options) if spec.spaces.game else TrainingEnvs(spec, seed, **options)


def _training_lineup(spec: Spec, policy: Policy, seed: int) -> SeatedLineup:
    games = spec.env.num_envs
    if not isinstance(policy, Algorithm):  # a rule
        own = player_of(policy, spec.spaces, games, None)
    else:
        setup = policy.setup
        compiler = setup.compiler if setup.compiler.enabled else None
        generator = torch_stream(seed, "own opponent", setup.device)
        own = player_of(policy, spec.spaces, games, generator, compiler, setup.device)
        if spec.self_play and spec.self_play.latest < 1:
            return PoolLineup(spec, policy, own, seed, compiler)
    return SeatedLineup(spec, [own, named_player(spec, "agent.opponent", games, seed)] if spec.opponent else [own])
