"""Self-play against the present policy and a pool of frozen ones (Bansal et al. 2018)."""

import random
from collections import deque
from typing import Any

from torch import Tensor

from slm_lab.algorithm import Algorithm
from slm_lab.build.factories import make_algorithm
from slm_lab.kernel import Compiler
from slm_lab.lib.seeds import torch_stream
from slm_lab.session.games.lineups import OWN, SeatedLineup
from slm_lab.session.games.players import Player, player_of
from slm_lab.spec.model import Spec

_FEWEST_GAMES = 8  # that a frozen copy is dealt, before another takes its place


class PoolLineup(SeatedLineup):
    """The pool holds weights, with their observation statistics. Two stand-ins play them.

    New games go to one stand-in, while the other finishes those that it has. So an opponent stays the same for a whole
    game, and a step needs at most three batches however large the pool is.
    """

    def __init__(self, spec: Spec, algorithm: Algorithm, own: Player, seed: int, compiler: Compiler | None) -> None:
        assert spec.self_play
        device = algorithm.setup.device
        self.keys = spec.self_play
        self.algorithm = algorithm
        self.stand_ins = [make_algorithm(spec, seed, device=device) for _ in range(2)]
        players = [own]
        for i, stand_in in enumerate(self.stand_ins):
            generator = torch_stream(seed, f"stand-in {i}", device)
            players.append(player_of(stand_in, spec.spaces, spec.env.num_envs, generator, compiler, device))
        super().__init__(spec, players)
        self.snapshots: deque[list[Tensor]] = deque(maxlen=self.keys.pool)
        self._share = max(spec.driver.processes, 1)  # of the frames, each of a session's processes counts its own
        self._games_each = max(spec.env.num_envs, _FEWEST_GAMES)
        self.frame = 0
        self.current = 1  # the number of the player that gets new games
        self.games_left = 0  # before it is relieved

    def reach(self, frame: int) -> None:
        frame *= self._share
        if frame // self.keys.frequency > self.frame // self.keys.frequency:
            self.snapshots.append([tensor.detach().clone() for tensor in self.algorithm.acting_tensors()])
        self.frame = frame

    def draw_opponent(self, draw: int) -> int:
        rng = random.Random(draw)
        if not self.snapshots or rng.random() < self.keys.latest:
            return OWN
        relief = 3 - self.current  # the other one of the players 1 and 2
        if self.games_left <= 0 and all(opponent != relief for _, opponent in self.seated.values()):
            self._load(self.stand_ins[relief - 1], rng.choice(self.snapshots), self.frame)
            self.current = relief
            self.games_left = self._games_each
        self.games_left -= 1
        return self.current

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "snapshots": list(self.snapshots),
            "stand_ins": [(stand_in.acting_tensors(), stand_in.frame) for stand_in in self.stand_ins],
            "counts": [self.frame, self.current, self.games_left],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.snapshots = deque(state["snapshots"], self.keys.pool)
        for stand_in, (weights, frame) in zip(self.stand_ins, state["stand_ins"], strict=True):
            self._load(stand_in, weights, frame)
        self.frame, self.current, self.games_left = state["counts"]
        super().load_state_dict(state)

    @staticmethod
    def _load(stand_in: Algorithm, weights: list[Tensor], frame: int) -> None:
        """Gives a stand-in its weights, and has it explore as much as the learner does at `frame`."""
        for tensor, saved in zip(stand_in.acting_tensors(), weights, strict=True):
            tensor.detach().copy_(saved)
        stand_in.follow_schedules(frame)
