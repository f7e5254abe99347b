from slm_lab.extend import PPO


class SimplePolicyOptimization(PPO):
    compilable = True

    def step_objective(self, ratio, advantages):
        return ratio * advantages - advantages.abs() * (ratio - 1).square() / (2 * self.dials.clip_eps)
