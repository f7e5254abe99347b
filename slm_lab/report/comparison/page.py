"""The page that compares runs."""

from slm_lab.lib.keys.differences import by_path
from slm_lab.report.comparison.figures import curves_charts, improvement_chart, overall_charts, page_looks
from slm_lab.report.comparison.methods import differing
from slm_lab.report.comparison.statistics import Comparison
from slm_lab.report.page import render
from slm_lab.report.project import with_interval
from slm_lab.report.words import MISSING, as_written


def comparison_page(comparison: Comparison) -> str:
    looks = page_looks(comparison.methods)
    return render(
        "comparison.html",
        comparison=comparison,
        with_interval=with_interval,
        looks=looks,
        overall=overall_charts(comparison, looks),
        improvement=improvement_chart({(pair.better, pair.worse): pair.chance for pair in comparison.pairs}, looks),
        curves=curves_charts(comparison.groups, comparison.objective, looks),
        differences=_differences(comparison),
    )


def _differences(comparison: Comparison) -> dict[str, list[str]]:
    """For each key on which the specs differ, its value in each group."""
    specs = [by_path(group.trials[0].spec) for group in comparison.groups]
    idle = ("name", "agent.name", "env.name", "meta.random_seed", "meta.max_trial")
    paths = [path for path in differing(specs) if path not in idle and not path.startswith("meta.search_")]
    paths.sort(key=lambda path: not all(path in spec for spec in specs))  # another algorithm's own keys come last
    return {path: [as_written(spec[path]) if path in spec else MISSING for spec in specs] for path in paths}
