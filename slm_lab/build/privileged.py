"""Whether an algorithm, which may be a user's, keeps privileged observations from its policy."""

from slm_lab.algorithm import Algorithm
from slm_lab.lib.errors import SpecError
from slm_lab.lib.notices import notify
from slm_lab.net import Net
from slm_lab.spec.agent.privileged import KEY


def check_privileged(algorithm: Algorithm) -> None:
    """Refuses an algorithm whose actions could depend on privileged observations."""
    if not algorithm.setup.privileged:
        return
    name = algorithm.keys.name
    cls = type(algorithm)
    if cls.act is not Algorithm.act and not vars(cls).get("acts_blind"):
        hint = "Have it read observations only through its first net or self.preprocess, and set `acts_blind = True`."
        raise SpecError(KEY, f"{name} replaces `act`, which is given the whole observation. {hint}")
    nets = {key: net for key, net in algorithm.trained.items() if isinstance(net, Net)}
    seeing = [key for key in nets if algorithm.preprocess_for(key) is not algorithm.preprocess]
    for key in seeing:
        if nets[key] is algorithm.nets[0]:
            raise SpecError(KEY, f"{name} acts with its first net, {key}. Leave that out of its `privileged_nets`.")
    if not seeing:
        notify(f"{KEY} is hidden from every net of {name}. Add its critics' names to its `privileged_nets`.")
