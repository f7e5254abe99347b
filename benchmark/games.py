"""Trains the specs of spec/games.yaml, and judges each policy by a measure that training never sees.

python benchmark/games.py [NAME ...] [--seeds N] [--set KEY=VALUE ...]
python benchmark/games.py --cost
"""

import argparse
import copy
import sys
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np

import slm_lab

SPECS = Path(__file__).parent.parent / "spec"
sys.path.append(str(SPECS))
import board_rules  # noqa: E402


def tic_tac_toe(folder, best):
    """Walks the whole tree: the exact chance of a win against random play, and whether any line of play beats it."""
    policy = slm_lab.load_policy(folder, best=best)
    env = policy.make_env().unwrapped

    def chances(env, own, known):
        """Returns the chance of a win against random play, and whether perfect play, or any play, can win."""
        if any(env.terminations.values()):
            return np.array([env.rewards[own] > 0, env.rewards[own] < 0, env.rewards[own] < 0], float)
        key = tuple(env.board.squares)
        if key not in known:
            obs = env.observe(env.agent_selection)
            legal = np.flatnonzero(obs["action_mask"]).tolist()
            moves = [int(policy(obs))] if env.agent_selection == own else legal
            results = {move: chances(after(env, move), own, known) for move in moves}
            planes = obs["observation"].reshape(9, 2)
            sound = board_rules.best_moves(tuple((planes[:, 0] - planes[:, 1]).tolist()))
            sound = moves if env.agent_selection == own else sound
            table = np.array(list(results.values()))
            known[key] = np.array([table[:, 0].mean(), max(results[move][1] for move in sound), table[:, 2].max()])
        return known[key]

    def after(env, move):
        env = copy.deepcopy(env)
        env.step(move)
        return env

    env.reset()
    seats = np.array([chances(env, own, {}) for own in env.possible_agents])
    return {
        "wins against random": seats[:, 0].mean(),
        "seats lost to perfect play": seats[:, 1].sum(),
        "to any": seats[:, 2].sum(),
    }


def connect_four(folder, best):
    metrics = slm_lab.evaluate(folder, episodes=2000, best=best)["metrics"]
    points = metrics["wins_vs_blocker"] + metrics["draws_vs_blocker"] / 2
    return {"wins against random": metrics["wins_vs_random"], "points against win-or-block": points}


def poker(folder, best):
    """Returns OpenSpiel's exact exploitability of the policy's probabilities."""
    from open_spiel.python.algorithms.exploitability import exploitability
    from open_spiel.python.policy import TabularPolicy

    policy = slm_lab.load_policy(folder, best=best)
    game = policy.make_env()._env
    table = TabularPolicy(game)
    for row, state in enumerate(table.states):
        chances = policy.probabilities(state.information_state_tensor(), state.legal_actions_mask())
        table.action_probability_array[row] = chances / chances.sum(dtype=float)
    return {"exploitability": exploitability(game, table)}


JUDGES = {"tic_tac_toe": tic_tac_toe, "connect_four": connect_four, "kuhn_poker": poker, "leduc_poker": poker}


class AgainstRule(gym.Env):
    """Tic-tac-toe as one agent's task, with a rule inside its step. A frame is two moves."""

    def __init__(self):
        from pettingzoo.classic.tictactoe.tictactoe import env

        self.game = env()
        self.observation_space = self.game.observation_space("player_1")
        self.action_space = self.game.action_space("player_1")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.game.reset(seed=seed)
        return self.game.last()[0], {}

    def step(self, action):
        self.game.step(action)
        obs, _, is_over, _, _ = self.game.last()
        if not is_over:
            self.game.step(board_rules.perfect(obs))
        own = "player_1"
        return self.game.observe(own), self.game.rewards[own], self.game.terminations[own], False, {}


def cost():
    """Prints the time of a move of self-play, beside that of a frame of the same game with a rule built in."""
    game = {"name": "pettingzoo.classic.tictactoe_v3:env"}
    contenders = {
        "a move, self-play with a pool": ({}, game),
        "a move, agent.opponent a rule": ({"opponent": f"{board_rules.__file__}:perfect"}, game),
        "a frame, the rule inside a Gymnasium step": ({}, {"name": f"{__file__}:AgainstRule"}),
    }
    for label, (agent, env) in contenders.items():
        learner = {"algorithm": {"name": "PPO", "time_horizon": 64}, "net": {"hid_layers": [128, 128]}}
        env = env | {"max_frame": 100_000, "num_envs": 16, "image_layout": "none"}
        spec = {"agent": learner | agent, "env": env, "meta": {"eval_frequency": 0, "random_seed": 1}}
        with tempfile.TemporaryDirectory() as folder:
            [session] = slm_lab.run({"cost": spec}, mode="dev", out=folder).folder.read_summary().trials[0].sessions
        print(f"{label}: {1e6 / session.fps:.0f} microseconds")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(JUDGES))
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--cost", action="store_true")
    options = parser.parse_args()
    if options.cost:
        return cost()
    for name in options.names:
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            sets = [f"meta.random_seed={seed}", *options.set]
            with tempfile.TemporaryDirectory() as folder:
                began = time.perf_counter()
                processor = time.process_time()
                slm_lab.run(SPECS / "games.yaml", name, "dev", folder, sets=sets)
                times = f"{time.perf_counter() - began:.0f} s ({time.process_time() - processor:.0f} s of this process)"
                print(f"{name}, seed {seed}: {times}")
                for best in (True, False):
                    figures = ", ".join(f"{label} {value:.3g}" for label, value in JUDGES[name](folder, best).items())
                    print(f"  {'best' if best else 'last'} weights: {figures}", flush=True)
    return None


if __name__ == "__main__":
    main()
