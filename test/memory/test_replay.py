import helpers
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from slm_lab.kernel import Compiler
from slm_lab.lib.actions import ActionSpace
from slm_lab.lib.batch import blank_batch
from slm_lab.lib.columns import Column
from slm_lab.lib.errors import RunError
from slm_lab.lib.math_util import per_weights
from slm_lab.lib.spaces import Leaf, ObsSpace, Spaces
from slm_lab.memory import Needs
from slm_lab.memory.prioritized import PrioritizedReplay, SumTree
from slm_lab.memory.replay import Replay

ACTIONS = ActionSpace(kind="discrete", env_shape=(), env_dtype="int64", choices=(2,), low=(0,), masked=True)
ELSEWHERE = torch.device("cpu", 0)  # is not equal to the host's device, so the ring treats it as it would a GPU
KEYS = {"max_size": 16, "batch_size": 40}
RECURRENT = {"state_size": 2, "window": 4, "burn_in": 2}


def make(cls=Replay, *, stack=1, num_envs=1, obs=None, keys=None, **needs):
    spaces = Spaces(obs=obs or ObsSpace(leaves=[Leaf(shape=(3,))], stack=stack), action=ACTIONS)
    needs = Needs(spaces, num_envs, torch.device("cpu"), frequency=1, **needs)
    return cls(cls.Keys(name="", **(keys or {})), needs, np.random.default_rng(0))


def frame(env, episode, t):
    return [env, episode, t]


def mask_at(t):
    return [True, t % 2 == 0]


def numbered(memory, steps, lengths):
    """Frames are (env, episode, t), rewards and states count steps, and odd episodes end at a time limit."""
    needs = memory.needs
    rollout, stack = blank_batch(needs.spaces, needs.state_size, steps, needs.num_envs), needs.spaces.obs.stack
    for env, length in enumerate(lengths):
        for row in range(steps):
            episode, t = divmod(row, length)
            for field, newest in ((rollout.obs, t), (rollout.next_obs, t + 1)):
                field[row, env] = np.ravel([frame(env, episode, max(newest - back, 0)) for back in range(stack)[::-1]])
            rollout.mask[row, env], rollout.next_mask[row, env] = mask_at(t), mask_at(t + 1)
            rollout.first[row, env], rollout.reward[row, env], rollout.state[row, env] = t == 0, row, row
            (rollout.truncated if episode % 2 else rollout.terminated)[row, env] = t == length - 1
    return rollout


def feed(memory, rollout, chunk):
    for start in range(0, len(rollout.reward), chunk):
        memory.add(rollout.map(lambda field, start=start: field[start : start + chunk]))


@given(
    cls=st.sampled_from([Replay, PrioritizedReplay]),
    lengths=st.tuples(st.integers(1, 60), st.integers(1, 9)),
    steps=st.sampled_from([1, 5, 50]),
    chunk=st.sampled_from([1, 3, 50]),
    stack=st.integers(1, 4),
    n=st.integers(1, 4),
    shape=st.sampled_from([(0, 1, 0), (2, 1, 0), (2, 4, 0), (2, 6, 3)]),
    cer=st.booleans(),
)
def test_every_sample_is_consecutive_steps_of_one_environment(cls, lengths, steps, chunk, stack, n, shape, cer):
    state_size, window, burn_in = shape
    needs = {"state_size": state_size, "window": window, "burn_in": burn_in, "n_step": n, "gamma": 0.5}
    memory = make(cls, stack=stack, num_envs=2, keys={"max_size": 16, "batch_size": 200, "use_cer": cer}, **needs)
    feed(memory, truth := numbered(memory, steps, lengths), chunk)
    batch, trained = memory.sample(0).map(torch.Tensor.numpy), set()
    for column in range(200):
        env, episode, t = batch.obs[:, column, -3:].astype(int).T
        assert len(set(env)) == len(set(episode)) == 1
        env, rows, real = env[0], episode * lengths[env[0]] + t, np.flatnonzero(batch.weight[:, column])
        assert list(rows[real]) == list(range(rows[burn_in], rows[burn_in] + len(real)))
        assert list(t[:burn_in]) == [max(t[burn_in] - back, 0) for back in range(burn_in, 0, -1)]
        assert (batch.state[0, column] == rows[0]).all()
        for name in ("obs", "mask", "first"):
            assert np.array_equal(getattr(batch, name)[:, column], getattr(truth, name)[rows, env])
        for i in real:
            span = min(n, lengths[env] - t[i], steps - rows[i])
            last, ahead = rows[i] + span - 1, min(i + span, len(rows)) - 1
            assert batch.steps[i, column] == span
            assert batch.reward[i, column] == sum(0.5**k * (rows[i] + k) for k in range(span))
            assert np.array_equal(batch.next_obs[ahead, column], truth.next_obs[last, env])
            for name in ("next_mask", "terminated", "truncated"):
                assert np.array_equal(getattr(batch, name)[i, column], getattr(truth, name)[last, env])
            trained.add((rows[i], env))
    kept = {(row, env) for row in range(max(steps - 8, 0), steps) for env in (0, 1)}
    assert trained == kept if window == 1 else trained <= kept


def test_a_cut_episode_keeps_its_own_last_observation():
    memory = make(n_step=3, keys={"batch_size": 50})
    memory.add(numbered(memory, 2, [9]))
    memory.cut()
    memory.add(numbered(memory, 1, [9]))
    batch = memory.batch_at(np.array([0]))
    assert (batch.next_obs.item(2), batch.steps.item(), batch.truncated.item()) == (2, 2, True)


@pytest.mark.parametrize(("cer", "first", "second"), [(True, [0, 1, 2, 3], [4, 5]), ("newest", [5], [5])])
def test_combined_replay_serves_fresh_transitions(cer, first, second):
    memory = make(keys={"batch_size": 4, "use_cer": cer})
    memory.add(numbered(memory, 6, [9]))
    for expected in (first, second):
        assert memory.sample(0).reward[0, : len(expected)].tolist() == expected


def test_priorities_set_frequencies_and_weights():
    memory = make(PrioritizedReplay, keys={"batch_size": 8000, "alpha": 1, "beta_spec": 1, "epsilon": 1e-12})
    memory.add(numbered(memory, 4, [9]))
    errors = torch.tensor([1.0, -1, 1, 5])
    for _ in range(2):  # the second round's weights are not 1, and must not reach the priorities
        memory.feedback(errors[memory.sample(0).reward.long()])
    batch = memory.sample(0)
    drawn = batch.reward[0].long()
    assert (drawn.bincount() / 8000).tolist() == pytest.approx([1 / 8, 1 / 8, 1 / 8, 5 / 8], abs=0.015)
    torch.testing.assert_close(batch.weight[0], torch.tensor([1, 1, 1, 0.2])[drawn])
    memory.add(numbered(memory, 1, [9]))
    assert memory.tree.leaves[4] == pytest.approx(5)


def test_weights_match_the_plain_formula_as_beta_rises():
    beta = {"name": "linear_decay", "start_val": 0.4, "end_val": 1, "end_step": 100}
    memory = make(PrioritizedReplay, keys={"batch_size": 400, "beta_spec": beta})
    memory.add(numbered(memory, 10, [99]))
    errors = torch.linspace(0, 3, 10)
    memory.feedback(errors[memory.sample(0).reward.long()])
    batch = memory.sample(50)
    torch.testing.assert_close(batch.weight[0], per_weights(errors + 1e-4, batch.reward[0], 0.6, 0.7)[1])


@given(size=st.integers(1, 3000), seed=st.integers(0, 99))
def test_the_sum_tree_agrees_with_a_cumulative_sum(size, seed):
    rng, tree = np.random.default_rng(seed), SumTree(size)
    weights = rng.random(size) * (rng.random(size) < 0.3)
    weights[rng.integers(size)] = 1
    tree.set(np.arange(size), 7.0)
    tree.set(np.arange(size), weights)
    shares = rng.random(100)
    assert np.array_equal(tree.find(shares), np.searchsorted(weights.cumsum(), shares * weights.sum(), side="right"))
    assert weights[tree.find(np.array([0, np.nextafter(1, 0)]))].all()


def test_stacked_images_cost_one_frame_each():
    obs = ObsSpace(leaves=[Leaf(shape=(84, 84), layout="hw")], dtype="uint8", stack=4)
    memory = make(PrioritizedReplay, obs=obs, num_envs=16, keys={"max_size": 10_000})
    held = sum(field.nbytes for field in memory.ring.fields.values()) + sum(
        level.nbytes for level in memory.tree.levels
    )
    assert held == pytest.approx(memory.layout(memory.keys, memory.needs).nbytes, rel=0.001)
    assert held / 10_000 < 7500


def test_a_state_dict_loads_into_another_replay():
    spec = helpers.spec_of("DQN", memory={"max_size": 50})
    first, second = helpers.start(spec), helpers.start(spec)
    first.advance(256)
    memory, copy = first.driver.learner.memory, second.driver.learner.memory
    copy.load_state_dict(memory.state_dict())
    numbers = np.arange(206, 256)
    assert all(map(np.array_equal, memory.batch_at(numbers), copy.batch_at(numbers)))


def assert_same(batch, expected):
    torch.testing.assert_close(batch.arrays(), expected.arrays(), rtol=0, atol=0)


def filled(cls=Replay, **needs):
    memory = make(cls, num_envs=2, keys=KEYS, **needs)
    rollout = numbered(memory, 50, [7, 3])
    feed(memory, rollout.with_extras(**dict.fromkeys(memory.needs.extras, rollout.reward)), 12)
    return memory


def compiled(cls):
    return filled(cls, compiler=Compiler(enabled=True, strict=True))


def test_numpy_reads_the_memory_of_the_tensors():
    ring = filled().ring
    ring.fields["reward"].fill_(7)
    assert ring.read("reward", np.array([0, 99])).tolist() == [7, 7]


@pytest.mark.parametrize("cls", [Replay, PrioritizedReplay])
@pytest.mark.parametrize(
    "needs", [{}, {"stack": 3, "n_step": 3, "gamma": 0.9}, RECURRENT | {"n_step": 2, "extras": {"cost": Column()}}]
)
def test_a_ring_on_another_device_serves_and_saves_the_same(cls, needs):
    host = filled(cls, **needs)
    other = filled(cls, replay_device=ELSEWHERE, **needs)
    loaded = make(cls, num_envs=2, keys=KEYS, replay_device=ELSEWHERE, **needs)
    host.cut()
    other.cut()
    loaded.load_state_dict(other.state_dict())
    expected = host.sample(0)
    assert_same(other.sample(0), expected)
    assert_same(loaded.sample(0), expected)
    torch.testing.assert_close(loaded.ring.fields, host.ring.fields, rtol=0, atol=0)
    starts = np.arange(90, 100)
    assert isinstance(other.gather(starts).obs, torch.Tensor)
    np.testing.assert_equal(other.batch_at(starts).arrays(), host.batch_at(starts).arrays())


@pytest.mark.parametrize("needs", [{}, RECURRENT])
def test_packed_frames_come_back_whole_and_a_misfit_is_refused(needs):
    leaves = [Leaf(path=("a",), shape=(1,), stored_as="uint8"), Leaf(path=("b",), shape=(2,))]
    memory = filled(obs=ObsSpace(leaves=leaves), **needs)
    assert memory.ring.fields["frame"].shape[1] == 1 + 2 * 4
    assert_same(memory.sample(0), filled(**needs).sample(0))
    rollout = numbered(memory, 1, [7, 3])
    rollout.obs[0, 0, 0] = 0.5
    with pytest.raises(RunError, match=r"holds 0\.5, which does not fit the uint8"):
        memory.add(rollout)


def test_an_empty_subclass_lends_one_batch_and_a_sample_is_the_callers_to_keep():
    class Mine(Replay):
        pass

    memory = compiled(Mine)
    eager = filled()
    kept = memory.sample(0)
    expected = eager.sample(0)
    lent = memory.borrow(0)
    assert_same(lent, eager.sample(0))
    assert memory.borrow(0) is lent
    assert_same(kept, expected)


@pytest.mark.parametrize("method", ["sample", "choose", "draw", "gather", "batch_at"])
def test_borrow_goes_through_an_overridden_method(method):
    calls = []

    def override(self, argument=None):
        calls.append(method)
        inherited = getattr(Replay, method)
        return inherited(self) if argument is None else inherited(self, argument)

    memory = compiled(type("Mine", (Replay,), {method: override}))
    assert_same(memory.borrow(0), filled().sample(0))
    assert calls == [method]


@pytest.mark.parametrize(
    ("env", "envs", "frequency"), [("CartPole-v1", 1, 4), ("Taxi-v4", 3, 4), ("CartPole-v1", 2, 40)]
)
@pytest.mark.sample(1)
def test_compiled_replay_holds_and_serves_what_eager_replay_does(env, envs, frequency):
    def replayed(is_compiled):
        keys = {"training_frequency": frequency, "training_start_step": 10**6, "explore_var_spec": 1.0}
        keys["num_step_returns"] = 1  # longer returns are gathered without a kernel
        block = {"name": env, "num_envs": envs, "max_t": 13}
        spec = helpers.spec_of(
            "DQN", block, memory={"max_size": 50, "batch_size": 9}, meta={"compile": is_compiled}, **keys
        )
        session = helpers.start(spec)
        memory = session.driver.learner.memory
        served = []
        for frame in range(120, 600, 40):
            session.advance(frame)
            memory.borrow(frame).weight.zero_()  # as a borrower may
            served += [list(memory.borrow(frame).map(torch.clone)) for _ in range(10)]
        assert (memory.borrow(0) is memory.borrow(0)) == is_compiled
        return served, memory.ring.fields

    torch.testing.assert_close(replayed(True), replayed(False), rtol=0, atol=0)
