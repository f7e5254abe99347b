import pytest
from helpers import LEARNERS, checked, spec_of

from slm_lab.algorithm import ALGORITHMS
from slm_lab.lib.errors import InputError


@pytest.mark.parametrize(
    ("setting", "told"),
    [
        ("agent.algorithm.gama=0.9", r"agent\.algorithm\.gama: unknown key. Did you mean 'gamma'"),
        ("agent.algorithm.gamma=9.9", r"agent\.algorithm\.gamma: should be less than or equal to 1, not 9\.9"),
        ("agent.algorithm.gamma=NaN", r"agent\.algorithm\.gamma: should be a finite number"),
        ("agent.algorithm.gamma=high", r"agent\.algorithm\.gamma: should be a valid number"),
        ("agent.algorithm.time_horizon=true", r"time_horizon: should be a number, not true"),
        ("agent.algorithm.time_horizon=2.5", r"time_horizon: should be a valid integer"),
        ("agent.algorithm.name=PP0", r"agent\.algorithm\.name: .*Did you mean 'PPO'"),
        ("agent.algorithm.action_pdtype=Normal", r"action_pdtype: Normal cannot give discrete actions"),
        ("agent.algorithm.clip_eps_spec.name=linear", r"clip_eps_spec\.name: .*Did you mean 'linear_decay'"),
        ("agent.algorithm.rho_bar=2", r"rho_bar: only V-trace"),
        ("agent.memory.name=OnPolicyReplay", r"agent\.memory\.name: PPO cannot learn from .* Use OnPolicyBatchReplay"),
        ("agent.net.hid_layers=64", r"agent\.net\.hid_layers: should be a list"),
        ("agent.net.hid_layers=[64,0]", r"agent\.net\.hid_layers\.1: should be greater than 0"),
        ("agent.net.burn_in=4", r"agent\.net\.burn_in: MLPNet has no such key. It belongs to RecurrentNet"),
        ("agent.net.type=ConvNet", r"agent\.net\.conv_hid_layers: the observations hold no image"),
        ("agent.net.critic_optim_spec.lrr=1", r"agent\.net\.critic_optim_spec\.lrr: .*Did you mean 'lr'"),
        ("agent.net.optim_spec.momentum=0.9", r"optim_spec\.momentum: Adam has no such argument"),
        ("agent.nett.type=MLPNet", r"agent\.nett: unknown key. Did you mean 'net'"),
        ("env.name=CartPol-v1", r"env\.name: .*Did you mean 'CartPole-v1'"),
        ("env.name=absent.py:Env", r"env\.name: there is no file"),
        ("env.num_env=2", r"env\.num_env: unknown key. Did you mean 'num_envs'"),
        ("env.kwargs.limit=Infinity", r"env\.kwargs: infinity and NaN cannot be saved"),
        ("env.max_frame=0", r"env\.max_frame: should be greater than 0"),
        ("env.kwargs.gravty=1", r"env: CartPole-v1 could not be made: TypeError: .*gravty"),
        ("env.max_frame=${frames}", r"\$\{frames\} has no value"),
        ("meta.compile=sometimes", r"meta\.compile: 'sometimes' is not known"),
        ("mta.max_session=2", r"mta: unknown key. Did you mean 'meta'"),
        ("gamma=0.9", r"--set gamma: the spec has no variable"),
        ("gamma", r"should be KEY=VALUE"),
    ],
)
def test_a_refusal_names_the_key_and_the_nearest_choice(setting, told):
    with pytest.raises(InputError, match=told):
        checked(spec_of("PPO"), [setting])


@pytest.mark.parametrize("net", ["MLPNet", "RecurrentNet"])
@pytest.mark.parametrize("name", LEARNERS)
def test_a_resolved_spec_resolves_to_itself(name, net):
    env = "CartPole-v1" if "discrete" in ALGORITHMS[name].actions else "Pendulum-v1"
    first = checked(spec_of(name, env, net={"type": net}))
    second = checked(first.to_dict())
    assert second.to_dict() == first.to_dict()
    assert second.notices == ()


def test_prefixed_keys_override_the_plain_ones():
    net = {"hid_layers": [8], "optim_spec": {"lr": 0.1}, "critic_hid_layers": [4], "actor_optim_spec": {"name": "SGD"}}
    spec = checked(spec_of("PPO", net=net))
    assert (spec.net.keys.hid_layers, spec.critic_net.keys.hid_layers) == ((8,), (4,))
    assert (spec.net.keys.optim_spec.name, spec.critic_net.keys.optim_spec.lr) == ("SGD", 0.1)
    assert checked(spec.to_dict()).to_dict() == spec.to_dict()


def test_every_key_is_described():
    from slm_lab.lib.keys import Keys

    def family(cls):
        return [cls, *(descendant for child in cls.__subclasses__() for descendant in family(child))]

    ours = [cls for cls in family(Keys) if cls.__module__.startswith("slm_lab.")]
    assert len(ours) > 10
    assert [(cls, key) for cls in ours for key, field in cls.model_fields.items() if not field.description] == []
