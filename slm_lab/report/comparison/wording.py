"""The result of a comparison, and what its reader must know, in sentences."""

from collections.abc import Iterator

from slm_lab.lib import estimates
from slm_lab.lib.stats import Interval
from slm_lab.report.comparison.contrasts import BETTER, MIXED, WORSE, Contrast
from slm_lab.report.comparison.groups import SeedGroup, unequal_budgets
from slm_lab.report.comparison.statistics import Standings
from slm_lab.report.gaps import Difference
from slm_lab.report.logged import estimate_of, logs_mean
from slm_lab.report.outcome import describe_env
from slm_lab.report.seeds import collapse_words
from slm_lab.report.words import and_list, at_most, counted, or_list, with_article, with_named_interval

_MOST_RIVALS = 4  # whose gaps a sentence gives


def outcome(comparison: Standings, env: str | None) -> str:
    """Returns who leads on an environment or over all, whether it keeps its constraints, and by how much it leads."""
    first, *rest = comparison.overall if env is None else comparison.rows_on(env)
    leader = first.method
    broken = comparison.breaking(env)
    quantity = "normalised score" if env is None else comparison.quantity_of(comparison.on(env))
    place = f"over {len(comparison.shared)} environments" if env is None else f"on {env}"
    score = f"{with_article(quantity)} of {with_named_interval(first.interval)} {place}"
    contrasts = {
        contrast.other if contrast.method == leader else contrast.method: contrast
        for contrast in comparison.contrasts
        if contrast.env == env and leader in (contrast.method, contrast.other)
    }
    rivals = {row.method: contrasts[row.method] for row in rest if row.method not in broken}
    if leader in broken:
        standing = f"Every method breaks its constraints. Among them, {leader} leads with {score}."
    elif not rest:
        standing = f"All these runs use the same method: {leader} has {score}."
    elif not rivals:
        standing = f"Only {leader} keeps its constraints, with {score}."
    else:
        standing = _standing(leader, score, rivals, bool(broken))
    sentences = [standing]
    if first.group:
        sentences += [constraint.said_of(leader) for constraint in first.group.constraints]
    gaps = [_lead(contrasts[row.method], leader).than(row.method) for row in rest]
    if gaps:
        sentences.append(f"The {quantity} of {leader} is {and_list(at_most(_MOST_RIVALS, gaps, 'so on'))}.")
    for row in rest[:_MOST_RIVALS]:
        if row.group:
            sentences += [each.said_of(row.method) for each in row.group.constraints if not each.is_kept]
        elif row.method in broken:
            sentences.append(f"{row.method} breaks a constraint.")
    if env is None:
        sentences += _reversals(comparison, leader)
    return " ".join(sentences)


def _standing(leader: str, score: str, rivals: dict[str, Contrast], some_break: bool) -> str:
    tied = [rival for rival, contrast in rivals.items() if not _wins(contrast, leader)]
    if not tied:
        everyone = "every other method that keeps its constraints" if some_break else "every other method"
        beaten = everyone if len(rivals) > 1 else next(iter(rivals))
        return f"{leader} is best, with {score}. It is significantly better than {beaten}."
    if all(rivals[rival].on_objective == MIXED for rival in tied):
        return f"No clear winner: {leader} leads with {score}, but not on every environment."
    lead = f"{leader} leads with {score}, but is not significantly better than {or_list(tied)}."
    gaps = [rivals[rival].gap for rival in tied if rivals[rival].has_too_few_seeds]
    if len(gaps) < len(tied):
        return f"No clear winner: {lead}"
    least = max(estimates.fewest_seeds(gap.level) for gap in gaps if gap)
    if all(rivals[rival].lacks_episodes for rival in tied):
        return (
            f"Too few episodes to tell: {lead} A test needs at least {least} episodes that report the objective's "
            "metric."
        )
    return f"Too few seeds to tell: {lead} A test needs at least {least} seeds of each trained method."


def _wins(contrast: Contrast, method: str) -> bool:
    return contrast.on_objective == (BETTER if contrast.method == method else WORSE)


def _lead(contrast: Contrast, method: str) -> Difference:
    """Returns the contrast's difference, as this method's mean less the other's."""
    assert contrast.difference
    if contrast.method == method:
        return contrast.difference
    mean, low, high = contrast.difference.interval
    interval = Interval(-mean, None, None) if low is None or high is None else Interval(-mean, -high, -low)
    return Difference(interval, None if contrast.env is None else contrast.pairs[0][0].sample.mean)


def _reversals(comparison: Standings, leader: str) -> list[str]:
    """Returns a sentence for each method that beats the leader on some environment."""
    sentences = []
    for rival in comparison.methods:
        both = [each for each in comparison.contrasts if each.env and {each.method, each.other} == {leader, rival}]
        wins = [str(contrast.env) for contrast in both if _wins(contrast, leader)]
        losses = [str(contrast.env) for contrast in both if _wins(contrast, rival)]
        if losses:
            won = f"wins on {and_list(wins)}, and " if wins else ""
            sentences.append(f"Against {rival}, {leader} {won}loses on {and_list(losses)}.")
    return sentences


def episode_words(comparison: Standings) -> str:
    """Returns which weights were scored, and on one environment, on which episodes."""
    trial = comparison.groups[0].trial
    if len(comparison.environments) > 1 or comparison.groups[0].whole_curve:
        return ""
    if trial.is_estimated:
        return f"Each score is an estimate for the final checkpoint, on held-out episodes. {logs_mean(trial)}"
    counts = sorted({group.trial.eval_episodes for group in comparison.groups})
    episodes = f"{or_list([str(count) for count in counts])} {'test' if trial.tested else 'evaluation'} episodes"
    if trial.opponents:
        episodes += f" against {and_list(at_most(_MOST_RIVALS, list(trial.opponents)))}"
    data = describe_env(trial, "test_env" if trial.tested else "eval_env")
    scores = f"Each score is the mean of {episodes}, on {data}."
    if not any(group.trial.learns for group in comparison.groups):
        return scores
    checkpoint = "best" if trial.tested else "final"
    return f"{scores} A trained method uses each seed's {checkpoint} checkpoint."


def method_notes(comparison: Standings) -> Iterator[str]:
    if comparison.normalised:
        yield (
            "Across environments, a score is normalised: 0 is a random policy, and 1 is the best seed of any method. "
            "Where a random policy was not measured or not beaten, 0 is the worst seed."
        )
    if any(len(group.scores) == 1 and group.trial.learns for group in comparison.groups):
        yield "One seed gives no interval. Raise meta.max_session, or add runs with other seeds."
    for name in comparison.environments:
        samples = [group.sample for group in comparison.on(name)]
        counts = {len(score.values) for sample in samples for score in sample.scores if score.values}
        played = [{score.episodes for score in sample.scores} for sample in samples]
        if len(counts) > 1:
            yield f"On {name} the runs differ in meta.eval_episodes, so part of each gap is due to the extra episodes."
        if any(episodes != played[0] for episodes in played):
            yield (
                f"On {name} the methods were evaluated on different episodes, which widens the intervals. Give "
                "them the same meta.test_env, or the same meta.random_seed and meta.max_session."
            )


def caveats(comparison: Standings) -> Iterator[str]:
    yield from collapses(comparison)
    for group in comparison.groups:
        lacking = sum(group.metric not in seed.metrics(group.stage) for seed in group.seeds.values())
        if lacking:
            left_out = f"{counted(lacking, 'seed')} left out, which reported no {group.metric}"
            yield f"{group.method} on {group.environment} has {left_out}."
    yield from _objective_notes(comparison)
    yield from _environment_notes(comparison)


def collapses(comparison: Standings) -> Iterator[str]:
    for group in comparison.groups:
        words = collapse_words(group.sample, comparison.subject.sign, comparison.random_level(group.environment))
        if words:
            yield f"{group.method} on {group.environment}: {words}"


def _objective_notes(comparison: Standings) -> Iterator[str]:
    for group in comparison.groups:
        if group.breaks_constraint:
            yield f"On {group.environment}, {group.method} breaks {_broken(group)}, so it ranks below the others."
    constraints = {group.method: group.trial.objective.constraints or "none" for group in comparison.groups}
    if len(set(constraints.values())) > 1:
        listed = "; ".join(f"{method}: {words}" for method, words in constraints.items())
        yield (
            "Warning: the methods have different constraints, and each method is checked only against its own. "
            f"{listed}."
        )
    for name in comparison.metric_names:
        definitions = [group.trial.setting(["meta", "metrics", name]) for group in comparison.groups]
        if len({repr(definition) for definition in definitions if definition}) > 1:
            yield f"Warning: the runs define the metric {name} differently."


def _broken(group: SeedGroup) -> str:
    return and_list([f"{each.metric} {each.bounds}" for each in group.constraints if not each.is_kept])


def _environment_notes(comparison: Standings) -> Iterator[str]:
    for name in comparison.environments:
        groups = comparison.on(name)
        offline = [group.method for group in groups if group.trial.summary.offline]
        budgets = unequal_budgets(groups)
        if comparison.shared and name not in comparison.shared:
            yield f"{name} is left out of the ranking: not every method ran on it."
        if groups[0].trial.is_estimated:
            yield f"On {name} no episodes were run: the returns are estimates from logs. {logs_mean(groups[0].trial)}"
        for group in groups:
            estimate = estimate_of(group.trial.scored)
            if estimate:
                yield from (f"For {group.method}: {doubt}" for doubt in estimate.doubts)
        if offline:
            yield f"On {name}, the frames of {and_list(offline)} are gradient steps on a dataset."
        if budgets:
            yield f"On {name} the methods had unequal budgets, of {budgets[0]:,} to {budgets[1]:,} frames."
