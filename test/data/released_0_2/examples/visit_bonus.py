"""A variant of PPO that changes its data."""

from collections import Counter

from slm_lab.extend import PPO, Transform


class VisitBonus(Transform):
    """Pays more for observations that have been seen less."""

    def __init__(self):
        self.visits = Counter()

    def __call__(self, rollout):
        for t, row in enumerate(rollout.next_obs):
            for env, obs in enumerate(row):
                self.visits[place := obs.tobytes().hex()] += 1
                rollout.reward[t, env] += 0.01 / self.visits[place] ** 0.5
        return rollout

    def state_dict(self):
        return dict(self.visits)

    def load_state_dict(self, state):
        self.visits = Counter(state)


class CuriousPPO(PPO):
    def __init__(self, keys, setup):
        super().__init__(keys, setup)
        self.add_transform(VisitBonus())
