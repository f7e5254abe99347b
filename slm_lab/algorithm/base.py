"""The contract of an algorithm."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, ClassVar, NamedTuple, cast

import torch
from torch import Generator, Tensor, nn

from slm_lab.algorithm.keys import AlgorithmKeys, LearnerKeys
from slm_lab.algorithm.parts.held_noise import HeldNoise
from slm_lab.algorithm.parts.meter import Meter, TrainingState
from slm_lab.algorithm.parts.reward_scale import RewardScale, ScaledMemory
from slm_lab.algorithm.setup import NetChoice, Setup
from slm_lab.lib.columns import Column, InfoColumn
from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys.dials import Dials
from slm_lab.lib.transform import Transform
from slm_lab.memory import Memory, Needs
from slm_lab.net import FAMILIES, Net, PolicyHead
from slm_lab.net.ensemble import as_one
from slm_lab.net.heads import start_near_zero
from slm_lab.net.optimizer import Optimizer, fixed_tensors
from slm_lab.net.preprocess import Preprocess, side_by_side
from slm_lab.policy import Decision

ANY_ACTIONS: tuple[str, ...] = tuple(FAMILIES)
OWN_STATE = "own:"  # begins the names, among the weights, of what an algorithm keeps outside its nets
MakeHead = Callable[[int], nn.Module]  # from the last hidden width
FeaturesOf = Callable[[Net], Tensor]  # gives any net's features [B, F] of the same observations


class Round(NamedTuple):
    """The work of one round, which is the code's word for a training iteration."""

    steps: int  # gradient steps
    batch_frames: int | None  # in each of them


class Algorithm(nn.Module):
    """A policy that learns. A subclass makes its nets with `add_net`, and defines `choose` and `learn`.

    Its state dict holds everything that it has learned or counted.
    """

    Keys: ClassVar[type[AlgorithmKeys]] = AlgorithmKeys
    keys: AlgorithmKeys  # a subclass narrows this to its own Keys

    actions: ClassVar[tuple[str, ...]] = ("discrete", "multi_discrete", "continuous")
    memories: ClassVar[tuple[str, ...]] = ("OnPolicyBatchReplay", "OnPolicyReplay")  # the first is the default
    net_keys: ClassVar[frozenset[str]] = frozenset()  # the optional net keys that it reads
    metrics: ClassVar[tuple[str, ...]] = ("loss", "grad_norm")
    reward_metrics: ClassVar[tuple[str, ...]] = ("value", "q_value", "td_error", "alpha")  # amounts of reward
    q_nets: ClassVar[tuple[str, ...]] = ("q", "q1", "q2")  # the names of the nets that bootstrap action values
    # The names of the nets that see `agent.privileged_obs`. Any other net is blind to it.
    privileged_nets: ClassVar[tuple[str, ...]] = ("critic", "value", "q", "q1", "q2", "cost_critic")
    more_dials: ClassVar[dict[str, float]] = {}  # numbers beyond its keys that a compiled step reads
    compilable: ClassVar[bool] = False  # a promise that each class makes for itself: it is not inherited
    has_nets: ClassVar[bool] = True
    has_critic: ClassVar[bool] = False
    squashes_actions: ClassVar[bool] = False  # whether its continuous actions cannot leave [-1, 1]
    takes_channels: ClassVar[bool] = False  # whether it learns from reward channels besides the task's reward
    constraint: ClassVar[type | None] = None  # the reward channel by which it trains toward a limit
    shares_weights: ClassVar[bool] = True  # whether other processes may change its weights during a round
    takes_raw = False
    takes_info = False

    def __init__(self, keys: Any, setup: Setup) -> None:
        super().__init__()
        self.keys = keys
        self.setup = setup
        self.dials = Dials(keys, setup.device, **self.more_dials)
        metrics = list(self.metrics)
        self.auxiliary_part = None
        if self.keys.auxiliary_part:
            self.auxiliary_part = self.keys.auxiliary_part(self, keys)
            metrics += self.auxiliary_part.metrics
        for channel in setup.channels:
            metrics += [name for name in channel.cls.metrics if name not in metrics]
        self.meter = Meter(metrics, setup.device)
        self.reward_scale = None
        if setup.scales_rewards:
            self.reward_scale = RewardScale(self.keys.largest_return()).to(setup.device)
            self.meter.unscale(self.reward_metrics, self.reward_scale)
        scales_pixels = setup.net.keys.scales_pixels
        preprocess = Preprocess(setup.spaces.obs, setup.normalize_obs, setup.clip_obs, scales_pixels, setup.privileged)
        self.preprocess = preprocess.to(setup.device)
        self.nets: list[Net] = []  # the first one acts
        self.optimizers: list[Optimizer] = []
        self.trained = nn.ModuleDict()
        self.optimizer_states = nn.ModuleDict()
        self.info_columns: dict[str, InfoColumn] = {}
        self.rollout_transforms: list[Transform] = []
        self.reward_channels: list[Any] = []
        self.frame = 0
        self.last_round = 0  # its frame
        self.rounds = 0
        self.gradient_steps = 0
        self.idle_rounds = 0  # those before the first step, as in a warm-up
        if isinstance(keys, LearnerKeys):
            _check_family(keys.action_pdtype, setup.spaces.action.kind)

    def __setattr__(self, name: str, value: Any) -> None:
        # Counters change at every round, and a module's own checks would cost as much as a small net's step.
        if type(value) is int and name in self.__dict__:
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    # What a subclass defines

    def choose(self, features: Tensor, mask: Tensor, generator: Generator | None) -> tuple[Tensor, Tensor]:
        """Returns actions and log-probabilities for the first net's features [B, F]. Greedy without a generator."""
        raise NotImplementedError

    def learn(self, memory: Memory) -> None:
        """Does one round of training, and adds to `gradient_steps`."""
        raise NotImplementedError

    def action_probabilities(self, features: Tensor, mask: Tensor) -> Tensor:
        """Returns the chances [B, choices] with which `choose` draws each choice, for a loaded policy."""
        raise ValueError(f"{self.keys.name} does not provide action probabilities")

    def estimate_value(self, features_of: FeaturesOf, mask: Tensor) -> Tensor:
        """Returns the critic's discounted returns [B], in the units of a batch's rewards, for a loaded policy."""
        raise ValueError(f"{self.keys.name} has no critic that gives a value")

    def work(self, batch_frames: int | None) -> Round:
        """Returns the work of a round whose memory gives batches of this size."""
        return Round(1, batch_frames)

    def adapt_net(self, name: str, net: nn.Module) -> None:
        """Changes a new net's layers, before its weights are gathered for the optimiser."""

    def preprocess_for(self, name: str) -> Preprocess:
        return self.preprocess.for_critics() if name in self.privileged_nets else self.preprocess

    # What its constructor calls

    def add_net(
        self, name: str, choice: NetChoice, head: MakeHead, extra: int = 0, members: int = 0
    ) -> tuple[Net, Optimizer]:
        """Makes a net and its optimiser. The net becomes `self.<name>`, unless that is something else already.

        `extra` more inputs join the features after the core. With `members` the net is an ensemble of so many.
        """
        try:
            if members:
                net = as_one([self._make_net(name, choice, head, extra) for _ in range(members)])
            else:
                net = self._make_net(name, choice, head, extra)
        except SpecError as error:
            if error.path.startswith("agent."):
                raise
            raise SpecError(f"{choice.path}.{error.path}".rstrip("."), error.cause) from error
        self.nets.append(net.to(self.setup.device).eval())
        replaces_a_net = name in vars(self) and name in self.trained
        if replaces_a_net or not hasattr(self, name):
            self.name_net(name, net)
        return net, self.add_optimizer(name, net, choice.keys)

    def _make_net(self, name: str, choice: NetChoice, head: MakeHead, extra: int) -> Net:
        net = choice.make(self.preprocess_for(name), head, extra, state_start=self.state_size)
        for module in net.modules():
            if isinstance(module, PolicyHead) and choice.keys.head_gain != 1:
                module.layer.weight.data.mul_(choice.keys.head_gain)
        if self.setup.scales_rewards and name in self.q_nets:
            start_near_zero(net.head)
        self.adapt_net(name, net)
        return net

    def name_net(self, name: str, net: Net) -> None:
        vars(self)[name] = net  # not as a submodule, or the state dict would hold it twice

    def add_optimizer(self, name: str, module: nn.Module, keys: Any) -> Optimizer:
        """Has `descend` train a module, as a net's keys say."""
        if name in self.trained and self.optimizer_of(name) in self.optimizers:
            raise ValueError(f"there is already a network or an optimiser named {name}")
        self.trained[name] = module.to(self.setup.device)
        optimizer = Optimizer(module, keys)
        self.optimizer_states[name] = optimizer
        self.optimizers.append(optimizer)
        return optimizer

    def optimizer_of(self, name: str) -> Optimizer:
        return cast(Optimizer, self.optimizer_states[name])

    def add_info_column(
        self, name: str, shape: tuple[int, ...] = (), dtype: str = "float32", default: float | None = None
    ) -> None:
        """Makes `info[name]` of each step `batch.extras[name]`. The name may be a dotted path."""
        self.info_columns[name] = InfoColumn(Column(tuple(shape), dtype), default)

    def add_transform(self, transform: Transform) -> None:
        """Passes each rollout through a transform, after the spec's reward scaling and before the memory."""
        self.rollout_transforms.append(transform)

    def add_channels(self) -> None:
        """Makes the reward channels that the spec asks for. Its own nets must have been added."""
        for part in self.setup.channels:
            self.reward_channels.append(part.cls(part.keys, self))
            self.add_transform(self.reward_channels[-1])

    # The policy

    @property
    def state_size(self) -> int:
        """The width of all the nets' states side by side, as a rollout stores them."""
        return sum(net.state_size for net in self.nets)

    def initial_state(self, count: int) -> Tensor:
        """Returns the acting net's state alone, unless a subclass's own `act` might read the other nets'."""
        if type(self).act is Algorithm.act:
            return torch.zeros(count, self.nets[0].state_size)
        return torch.zeros(count, self.state_size)

    @torch.no_grad()
    def act(self, obs: Tensor, mask: Tensor, state: Tensor, generator: Generator | None) -> Decision:
        """Takes one step for obs [B, D]. The other nets' states move on too, if `state` holds them."""
        actor, *others = self.nets
        features, next_state = actor.step(obs, state[:, actor.state_part])
        if state.shape[1] > actor.state_size:
            more = [net.step(obs, state[:, net.state_part])[1] for net in others if net.state_size]
            next_state = side_by_side([next_state, *more])
        action, log_prob = self.choose(features, mask, generator)
        return Decision(action, log_prob, next_state)

    def weights(self) -> dict[str, Tensor]:
        """Returns every tensor that decides how it acts and values: no targets, and no optimiser statistics."""
        own_state = {OWN_STATE + name: tensor for name, tensor in self._own_state().items()}
        return self.preprocess.state_dict(prefix="preprocess.") | self.trained.state_dict() | own_state

    def acting_tensors(self) -> list[Tensor]:
        """Returns the values of `weights` in as few tensors as possible: each optimiser's weights, then the rest."""
        weights = [optimizer.weights for optimizer in self.optimizers]
        return [*weights, *fixed_tensors(self.trained), *self.preprocess.buffers(), *self._own_state().values()]

    def _own_state(self) -> dict[str, Tensor]:
        """Returns the buffers and parameters that a subclass keeps outside its nets, such as a table of values."""
        covered = [self.preprocess, self.trained, self.optimizer_states]
        covered += [module for module in self.children() if isinstance(module, TrainingState)]
        known = {id(value) for module in covered for value in module.state_dict(keep_vars=True).values()}
        return {
            name: value.detach()
            for name, value in self.state_dict(keep_vars=True).items()
            if isinstance(value, Tensor) and value.numel() and id(value) not in known
        }

    @torch.no_grad()
    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Takes on weights whose nets match its own. State outside the nets is copied wherever both have it."""
        self.make_room_for(weights)
        present = self.weights()
        for name in present | dict(weights):
            if OWN_STATE in name and not (name in present and name in weights):
                continue
            here = _shape_in(present, name)
            there = _shape_in(weights, name)
            if here != there:
                raise ValueError(
                    f"these weights belong to another network: {name} has {there} in the saved weights, and {here} in "
                    "this network"
                )
        for name in present.keys() & weights.keys():
            present[name].copy_(weights[name])

    def make_room_for(self, weights: Mapping[str, Tensor], prefix: str = OWN_STATE) -> None:
        """Registers the saved buffers that training makes or resizes, and that a new algorithm therefore lacks."""
        present = self._own_state()
        for name, tensor in weights.items():
            path = name.removeprefix(prefix)
            if name.startswith(prefix) and (path not in present or present[path].shape != tensor.shape):
                owner, _, buffer = path.rpartition(".")
                with suppress(AttributeError, KeyError):  # it is no buffer, which whoever loads the file reports
                    self.get_submodule(owner).register_buffer(buffer, tensor.to(self.setup.device, copy=True))

    # What a session calls

    @property
    def frequency(self) -> int:
        return self.keys.round_frequency(self.setup.whole_episodes)

    def needs(self) -> Needs:
        """Returns what this algorithm needs from its memory."""
        setup = self.setup
        extras = {name: info.column for name, info in self.info_columns.items()}
        for transform in self.rollout_transforms:
            extras.update(transform.columns)
        return Needs(
            spaces=setup.spaces,
            num_envs=setup.num_envs,
            device=setup.device,
            frequency=self.frequency,
            gamma=getattr(self.keys, "gamma", 1.0),
            n_step=self.keys.replayed_rewards(),
            state_size=self.state_size,
            window=max((net.body.window for net in self.nets), default=1),
            burn_in=max((net.body.burn_in for net in self.nets), default=0),
            extras=extras,
            compiler=setup.compiler if setup.compiler.enabled else None,
        )

    def collect_with(self, generator: Generator) -> None:
        """Marks the generator of the training environments' actions, whose exploration noise may be held."""
        for module in self.modules():
            if isinstance(module, HeldNoise):
                module.generator = generator

    def train_round(self, memory: Memory, frame: int) -> None:
        """Moves the schedules to `frame`, and calls `learn` with a memory whose rewards are scaled."""
        self.follow_schedules(frame)
        self.learn(cast(Memory, ScaledMemory(memory, self.reward_scale)) if self.reward_scale else memory)
        if self.auxiliary_part:
            self.auxiliary_part.learn(memory)
        if not (self.gradient_steps or any(optimizer.count for optimizer in self.optimizers)):
            self.idle_rounds += 1
        self.last_round = frame
        self.rounds += 1

    def follow_schedules(self, frame: int) -> None:
        self.frame = frame
        self.dials.follow_schedules(frame)
        for optimizer in self.optimizers:
            optimizer.follow_schedule(frame, max(self.rounds - self.idle_rounds, 0))

    def settings(self) -> dict[str, float]:
        """Returns the present values of whatever follows a schedule."""
        if not self.optimizers:
            return {}
        settings = {"lr": self.optimizers[0].dials.get("lr")} | self.dials.scheduled(self.frame)
        for channel in self.reward_channels:
            settings |= channel.settings()
        return settings

    def get_extra_state(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in ("frame", "rounds", "idle_rounds", "gradient_steps")}

    def set_extra_state(self, state: dict[str, int]) -> None:
        self.idle_rounds = state["idle_rounds"]
        self.rounds = max(state["rounds"] - 1, 0)  # as it was when the last round set the learning rates
        self.follow_schedules(state["frame"])
        self.rounds = state["rounds"]
        self.last_round = state["frame"]
        self.gradient_steps = state["gradient_steps"]


def _shape_in(weights: Mapping[str, Tensor], name: str) -> str:
    return f"shape {tuple(weights[name].shape)}" if name in weights else "no entry"


def _check_family(family: str, action_kind: str) -> None:
    fitting = FAMILIES[action_kind]
    if family != "default" and family not in fitting:
        cause = f"{family} cannot give {action_kind.replace('_', '-')} actions. Use {', '.join(fitting)}."
        raise SpecError("agent.algorithm.action_pdtype", cause)
