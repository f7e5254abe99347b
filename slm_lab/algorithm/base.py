"""What every algorithm is given, and what it must offer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, cast

import torch
from torch import Generator, Tensor, nn

from slm_lab.algorithm.keys import AlgorithmKeys, Defaults, DefaultsContext, LearnerKeys
from slm_lab.algorithm.parts.curiosity import Curiosity, CuriosityKeys
from slm_lab.algorithm.parts.meter import Meter
from slm_lab.kernel import Compiler
from slm_lab.lib.columns import Column, InfoColumn
from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys.dials import Dials
from slm_lab.lib.spaces import Spaces
from slm_lab.lib.transform import Transform
from slm_lab.memory import Memory, Needs
from slm_lab.net import Body
from slm_lab.net.ensemble import as_one
from slm_lab.net.heads import FAMILIES, Family, PolicyHead
from slm_lab.net.layers import favour_remembering, initialise
from slm_lab.net.net import Net
from slm_lab.net.optimizer import Optimizer, fixed_tensors
from slm_lab.net.preprocess import Normalization, Preprocess, side_by_side

ANY_ACTIONS: tuple[str, ...] = tuple(FAMILIES)


class NetChoice(NamedTuple):
    body: Callable[..., Body]
    keys: Any
    path: str = "agent.net"


@dataclass(frozen=True)
class Setup:
    spaces: Spaces
    net: NetChoice
    critic_net: NetChoice
    num_envs: int = 1  # columns of a rollout: each of several agents has its own
    normalize_obs: Normalization = False
    clip_obs: float | None = None
    whole_episodes: bool = False  # then batches vary in length, and updates cannot be compiled
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    compiler: Compiler = field(default_factory=Compiler)
    generator: Generator = field(default_factory=Generator)  # for noise in updates
    curiosity: CuriosityKeys | None = None


class Round(NamedTuple):
    """The work of one training round."""

    steps: int  # gradient steps
    batch_frames: int | None  # in each of them


class Algorithm(nn.Module):
    """A subclass makes its nets with `add_net`, and defines `choose` and `learn`.

    Its state dict holds everything that it has learned or counted.
    """

    Keys: ClassVar[type[AlgorithmKeys]] = AlgorithmKeys
    keys: AlgorithmKeys  # a subclass narrows this to its own Keys
    actions: ClassVar[tuple[str, ...]] = ("discrete", "multi_discrete", "continuous")
    memories: ClassVar[tuple[str, ...]] = ("OnPolicyBatchReplay", "OnPolicyReplay")  # the first is the default
    net_keys: ClassVar[frozenset[str]] = frozenset()  # the optional net keys that it reads
    metrics: ClassVar[tuple[str, ...]] = ("loss", "grad_norm")
    has_nets: ClassVar[bool] = True
    has_critic: ClassVar[bool] = False
    takes_curiosity: ClassVar[bool] = False
    shares_weights: ClassVar[bool] = True  # whether other processes may change its weights during a round
    memory_forms: ClassVar[Mapping[str, type[Memory]]] = {}  # its own subclasses of the memories that it takes
    more_dials: ClassVar[dict[str, float]] = {}  # numbers beyond its keys that a compiled step reads

    def __init__(self, keys: Any, setup: Setup) -> None:
        super().__init__()
        self.keys, self.setup = keys, setup
        self.dials = Dials(keys, setup.device, **self.more_dials)
        part = self.keys.auxiliary_part
        self.auxiliary_part = part(self, keys) if part else None
        more = [*(part.metrics if part else ()), *(Curiosity.metrics if setup.curiosity else ())]
        self.meter = Meter([*self.metrics, *more], setup.device)
        scales_pixels = setup.net.keys.scales_pixels
        self.preprocess = Preprocess(setup.spaces.obs, setup.normalize_obs, setup.clip_obs, scales_pixels)
        self.preprocess.to(setup.device)
        self.nets: list[Net] = []  # the first one acts
        self.optimizers: list[Optimizer] = []
        self.trained = nn.ModuleDict()
        self.optimizer_states = nn.ModuleDict()
        self.info_columns: dict[str, InfoColumn] = {}
        self.rollout_transforms: list[Transform] = []
        self.frame = self.last_round = self.rounds = self.gradient_steps = 0
        self.idle_rounds = 0  # those before the first step, as in a warm-up
        if isinstance(keys, LearnerKeys):
            _check_family(keys.action_pdtype, setup.spaces)

    def __setattr__(self, name: str, value: Any) -> None:
        """Counters change at every round, and a module's own checks would cost as much as a small net's step."""
        if type(value) is int and name in self.__dict__:
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    @classmethod
    def defaults(cls, given: DefaultsContext) -> Defaults:
        return cls.Keys.defaults(given, cls)

    def choose(self, features: Tensor, mask: Tensor, generator: Generator | None) -> tuple[Tensor, Tensor]:
        """Actions for the first net's features [B, F], and their log-probabilities. Greedy without a generator."""
        raise NotImplementedError

    def learn(self, memory: Memory) -> None:
        """Do one round of training, and add to `gradient_steps`."""
        raise NotImplementedError

    @property
    def frequency(self) -> int:
        return self.keys.round_frequency(self.setup.whole_episodes)

    def work(self, batch_frames: int | None) -> Round:
        return Round(1, batch_frames)

    def notices(self) -> list[str]:
        return self.keys.notices(self)

    def first_round(self, round_frames: int) -> int:
        return self.keys.first_round_frame(round_frames)

    @property
    def state_size(self) -> int:
        return sum(net.state_size for net in self.nets)

    def needs(self) -> Needs:
        bodies = [net.body for net in self.nets]
        extras = {name: info.column for name, info in self.info_columns.items()}
        for transform in self.rollout_transforms:
            extras.update(transform.columns)
        is_built_in = type(self).__module__.startswith("slm_lab.")
        return Needs(
            spaces=self.setup.spaces,
            num_envs=self.setup.num_envs,
            device=self.setup.device,
            frequency=self.frequency,
            gamma=getattr(self.keys, "gamma", 1.0),
            n_step=self.keys.replayed_rewards(),
            state_size=self.state_size,
            window=max((body.window for body in bodies), default=1),
            burn_in=max((body.burn_in for body in bodies), default=0),
            extras=extras,
            compiler=self.setup.compiler if self.setup.compiler.enabled and is_built_in else None,
        )

    def add_net(
        self, name: str, choice: NetChoice, head: Callable[[int], nn.Module], extra: int = 0, members: int = 0
    ) -> tuple[Net, Optimizer]:
        """Make a net, whose `head` is built from the last hidden width, and its optimiser.

        The net becomes `self.<name>`, unless that is something else already. With `members` it is an ensemble.
        """
        try:
            made = [self._make_net(name, choice, head, extra) for _ in range(members or 1)]
            net = as_one(made) if members else made[0]
        except SpecError as error:
            path = error.path if error.path.startswith("agent.") else f"{choice.path}.{error.path}".rstrip(".")
            raise SpecError(path, error.cause) from error
        self.nets.append(net.to(self.setup.device).eval())
        if not hasattr(self, name) or (name in vars(self) and name in self.trained):
            self.name_net(name, net)
        return net, self.add_optimizer(name, net, choice.keys)

    def _make_net(self, name: str, choice: NetChoice, head: Callable[[int], nn.Module], extra: int) -> Net:
        preprocess = self.preprocess_for(name)
        body = choice.body(choice.keys, preprocess.shape, extra)
        net = Net(preprocess, body, head(body.width), state_start=self.state_size)
        if choice.keys.init_fn:
            initialise(net, choice.keys.init_fn, choice.keys.hid_layers_activation)
        favour_remembering(net)
        for module in net.modules():
            if isinstance(module, PolicyHead) and choice.keys.head_gain != 1:
                module.layer.weight.data.mul_(choice.keys.head_gain)
        self.adapt_net(name, net)
        return net

    def preprocess_for(self, name: str) -> Preprocess:
        return self.preprocess

    def name_net(self, name: str, net: Net) -> None:
        vars(self)[name] = net  # not as a submodule, or the state dict would hold it twice

    def adapt_net(self, name: str, net: nn.Module) -> None:
        """A last chance to change a net's layers, before its weights are gathered for the optimiser."""

    def add_optimizer(self, name: str, module: nn.Module, keys: Any) -> Optimizer:
        """Have `descend` train a module, as a net's keys say, and have weight files and checkpoints hold it."""
        if name in self.trained and self.optimizer_of(name) in self.optimizers:
            raise ValueError(f"there is already a net or an optimiser named {name}")
        self.trained[name] = module.to(self.setup.device)
        self.optimizer_states[name] = optimizer = Optimizer(module, keys)
        self.optimizers.append(optimizer)
        return optimizer

    def optimizer_of(self, name: str) -> Optimizer:
        return cast(Optimizer, self.optimizer_states[name])

    def add_info_column(
        self, name: str, shape: tuple[int, ...] = (), dtype: str = "float32", default: float | None = None
    ) -> None:
        """Make `info[name]` of each step `batch.extras[name]`. The name may be a dotted path."""
        self.info_columns[name] = InfoColumn(Column(tuple(shape), dtype), default)

    def add_transform(self, transform: Transform) -> None:
        """Pass each rollout through it, after the spec's reward scaling and before the memory."""
        self.rollout_transforms.append(transform)

    @torch.no_grad()
    def act(self, obs: Tensor, mask: Tensor, state: Tensor, generator: Generator | None) -> tuple[Tensor, ...]:
        """One step for obs [B, D]: actions, log-probabilities, and the next state of every net that has one."""
        steps = [net.step(obs, state[:, net.state_part]) for net in self.nets if net is self.nets[0] or net.state_size]
        return *self.choose(steps[0][0], mask, generator), side_by_side([state for _, state in steps])

    def train_round(self, memory: Memory, frame: int) -> None:
        self.follow_schedules(frame)
        self.learn(memory)
        if self.auxiliary_part:
            self.auxiliary_part.learn(memory)
        if not (self.gradient_steps or any(optimizer.count for optimizer in self.optimizers)):
            self.idle_rounds += 1
        self.last_round, self.rounds = frame, self.rounds + 1

    def follow_schedules(self, frame: int) -> None:
        self.frame = frame
        self.dials.follow_schedules(frame)
        for optimizer in self.optimizers:
            optimizer.follow_schedule(frame, max(self.rounds - self.idle_rounds, 0))

    def settings(self) -> dict[str, float]:
        """The present values of whatever follows a schedule."""
        return {"lr": self.optimizers[0].dials.get("lr")} | self.dials.scheduled(self.frame) if self.optimizers else {}

    def weights(self) -> dict[str, Tensor]:
        """The tensors that decide how it acts and values: no targets, no optimiser statistics."""
        return self.preprocess.state_dict(prefix="preprocess.") | self.trained.state_dict()

    def acting_tensors(self) -> list[Tensor]:
        """The same values as `weights`, in as few tensors as possible: each optimiser's weights, then the rest."""
        weights = [optimizer.weights for optimizer in self.optimizers]
        return [*weights, *fixed_tensors(self.trained), *self.preprocess.buffers()]

    @torch.no_grad()
    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        own = self.weights()
        for name in own | dict(weights):
            here, there = (f"shape {tuple(one[name].shape)}" if name in one else "no place" for one in (own, weights))
            if here != there:
                raise ValueError(f"these weights belong to another net: {name} has {there} in them, and {here} here")
        for name, tensor in own.items():
            tensor.copy_(weights[name])

    def get_extra_state(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in ("frame", "rounds", "idle_rounds", "gradient_steps")}

    def set_extra_state(self, state: dict[str, int]) -> None:
        self.idle_rounds = state.get("idle_rounds", 0)
        self.rounds = max(state["rounds"] - 1, 0)  # as it was when the last round set the learning rates
        self.follow_schedules(state["frame"])
        self.last_round, self.rounds, self.gradient_steps = state["frame"], state["rounds"], state["gradient_steps"]


def _check_family(family: Family, spaces: Spaces) -> None:
    fitting = FAMILIES[spaces.action.kind]
    if family != "default" and family not in fitting:
        kind = spaces.action.kind.replace("_", "-")
        raise SpecError(
            "agent.algorithm.action_pdtype", f"{family} cannot give {kind} actions. Use {', '.join(fitting)}."
        )
