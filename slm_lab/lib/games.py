"""The metrics of a game against a named opponent. Reports use these too, so this imports nothing."""

RANDOM = "random"  # the opponent that takes any allowed action
VERSUS = "vs_"  # and an opponent's name: the return against it
OUTCOMES = ("wins", "draws", "losses")


def outcome_metric(outcome: str, opponent: str) -> str:
    return f"{outcome}_{VERSUS}{opponent}"


def metrics_against(opponent: str) -> list[str]:
    return [VERSUS + opponent, *(outcome_metric(outcome, opponent) for outcome in OUTCOMES)]


def result_against(opponent: str, own_return: float, rival_returns: list[float]) -> dict[str, float]:
    """Returns one game's metrics. An outcome is the share of the rivals that had a lower, equal or higher return."""
    wins = sum(own_return > rival for rival in rival_returns)
    losses = sum(own_return < rival for rival in rival_returns)
    draws = len(rival_returns) - wins - losses
    shares = [count / len(rival_returns) for count in (wins, draws, losses)]
    return dict(zip(metrics_against(opponent), [own_return, *shares], strict=True))
