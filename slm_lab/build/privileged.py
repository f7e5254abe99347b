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
        hint = (
            "Make `act` read observations only through the first network or self.preprocess, and then set "
            "`acts_blind = True` on the class."
        )
        raise SpecError(KEY, f"{name} overrides `act`, which receives the whole observation. {hint}")
    nets = {key: net for key, net in algorithm.trained.items() if isinstance(net, Net)}
    seeing = [key for key in nets if algorithm.preprocess_for(key) is not algorithm.preprocess]
    for key in seeing:
        if nets[key] is algorithm.nets[0]:
            raise SpecError(KEY, f"{name} acts with its first network, {key}. Remove {key} from `privileged_nets`.")
    if not seeing:
        notify(
            f"{KEY} is hidden from every network of {name}. Add the names of the critics to `privileged_nets` on the "
            "class."
        )
