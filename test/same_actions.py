"""Whether everything that uses a run's weights takes the actions that its evaluation took."""

import copy
import json
from collections import defaultdict
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import call, checked, summary_of

import slm_lab
from slm_lab.experiment.inputs import keep_start
from slm_lab.lib.derive import derive
from slm_lab.runs.folder import RunFolder
from slm_lab.session import LiveSession, SessionConfig, evaluators

EPISODES = 3


@contextmanager
def watching():
    """Yields a dict that gains, for each episode that is evaluated, its rows' actions at each step."""
    actions, play = {}, evaluators.play

    def spy(envs, actor, numbers, *args, **kwargs):
        actions.update({number: [] for number in numbers})
        for step in play(envs, actor, numbers, *args, **kwargs):
            for env in step.active if step.actions is not None else ():
                rows = np.reshape(step.actions, (envs.count, envs.spaces.agents, -1))[env]
                actions[numbers[env - numbers[0] % envs.count]].append(rows.copy())
            yield step

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(evaluators, "play", spy)
        yield actions


def assert_same(actions, scored):
    assert len(actions) == len(scored)
    for number, steps in scored.items():
        np.testing.assert_allclose(np.reshape(actions[number], np.shape(steps)), steps, atol=1e-4, rtol=1e-4)


class Exported:
    """A file that `export` wrote, called as a loaded policy is."""

    def __init__(self, path, spaces):
        self.spaces = spaces
        if path.suffix == ".onnx":
            session = pytest.importorskip("onnxruntime").InferenceSession(path)
            about = session.get_modelmeta().custom_metadata_map
            self.run = lambda inputs: session.run(None, inputs)
        else:
            about = {"slm_lab.json": ""}
            module = torch.export.load(path, extra_files=about).module()
            self.run = lambda inputs: [out.numpy() for out in module(*map(torch.from_numpy, inputs.values()))]
        self.inputs = {each["name"]: each for each in json.loads(about["slm_lab.json"])["inputs"]}

    def reset(self):
        self.state = np.zeros(self.inputs["state"]["shape"])

    def __call__(self, obs, mask):
        values = {leaf.name: leaf.read(obs) for leaf in self.spaces.obs.leaves}
        values |= {"state": self.state, "action_mask": mask}
        *parts, self.state = self.run(
            {name: np.array(values[name], each["dtype"]) for name, each in self.inputs.items()}
        )
        row = np.zeros(self.spaces.action.size)
        for place, part in zip([part.place for part in self.spaces.action.parts] or [slice(None)], parts, strict=True):
            row[place] = part.ravel()
        return self.spaces.action.nest(row.astype(self.spaces.action.env_dtype).reshape(self.spaces.action.env_shape))


def exports(spaces, capsys, *options):
    for path in (Path("policy.pt2"), Path("policy.onnx")):
        assert call(capsys, "export", "run", "--out", path, *options)[0] == 0
        yield Exported(path, spaces)


def assert_one_policy(spec, capsys):
    spec["test"]["meta"] |= {"eval_episodes": EPISODES, "eval_frequency": 0}
    with watching() as scored:
        slm_lab.run(spec, mode="dev", out="run")
    seed = summary_of("run")["trials"][0]["sessions"][0]["seed"]
    assert len(scored) == EPISODES

    with watching() as evaluated:
        slm_lab.evaluate("run", EPISODES, seed=seed)
    assert_same(evaluated, scored)

    spaces = RunFolder.open("run").read_spaces(0)
    (_by_each_agent if spaces.multi_agent else _by_one_agent)(spaces, seed, scored, capsys)

    tuning = copy.deepcopy(spec)
    tuning["test"]["agent"]["init_from"] = "run"
    with watching() as tuned:
        resolved = checked(tuning)
        folder = RunFolder.create("tuning", "tuning")
        keep_start(folder, resolved)
        with closing(LiveSession(resolved, folder, SessionConfig(0, 0, seed, False))) as session:
            session.evaluator.evaluate(session.policy, seed)
    assert_same(tuned, scored)


def _by_one_agent(spaces, seed, scored, capsys):
    minari = pytest.importorskip("minari")
    assert call(capsys, "record", "run", "--episodes", EPISODES, "--seed", seed, "--out", "recorded")[0] == 0
    episodes = list(minari.MinariDataset("recorded/data"))
    assert_same([spaces.action.unnest(episode.actions, (len(episode),)) for episode in episodes], scored)

    for policy in (slm_lab.load_policy("run"), *exports(spaces, capsys)):
        actions = defaultdict(list)
        for number, episode in enumerate(episodes):
            policy.reset()
            for step in range(len(episode)):
                obs = episode.observations
                obs = {key: part[step] for key, part in obs.items()} if isinstance(obs, dict) else obs[step]
                mask = episode.infos["action_mask"][step] if spaces.action.masked else None
                actions[number].append(spaces.action.unnest(policy(obs, mask)))
        assert_same(actions, scored)


def _by_each_agent(spaces, seed, scored, capsys):
    loaded = slm_lab.load_policy("run")
    env = loaded.make_env()
    groups = {agent: group for group in spaces.groups for agent in group.multi_agent.agents}
    forms = {
        agent: [loaded.agents[agent], *exports(group, capsys, "--agent", agent)] for agent, group in groups.items()
    }
    for number, steps in scored.items():
        obs, info = env.reset(seed=derive(derive(seed, "evaluation"), number) % 2**31)
        for policy in (policy for own in forms.values() for policy in own):
            policy.reset()
        for rows in steps:
            actions = {}
            for agent in env.agents:
                space = groups[agent].action
                row = rows[spaces.multi_agent.agents.index(agent)][: space.size]
                if len(spaces.groups) > 1:  # it is padded, and in the agent's units
                    row = space.decode(row[None]).ravel()
                for policy in reversed(forms[agent]):
                    actions[agent] = policy(obs[agent], info[agent].get("action_mask"))
                    np.testing.assert_allclose(space.unnest(actions[agent]), row, atol=1e-4)
            obs, *_, info = env.step(actions)
        assert not env.agents
