"""What every page shares: the templates, the charts' data and one copy of plotly's script."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, Self

import jinja2
from plotly.offline import get_plotlyjs

from slm_lab.report import words
from slm_lab.report.curves import AXES, Axis
from slm_lab.report.figures import Figure


class Chart(NamedTuple):
    """A figure on a page. It has a view for each choice of the page's switch, or a single one."""

    title: str
    caption: str
    views: dict[str, Figure]
    absent: str = "Nothing was recorded."  # shown in place of a figure with no data

    @classmethod
    def switched(cls, title: str, caption: str, draw: Callable[[Axis], Figure], **more: str) -> Self:
        return cls(title, caption, {axis: draw(axis) for axis in AXES}, **more)

    @property
    def has_data(self) -> bool:
        return any(figure["data"] for figure in self.views.values())


def render(template: str, **values: Any) -> str:
    """A template that extends base.html, filled in. All text is escaped unless the template says otherwise."""
    page = _environment().get_template(template).render(plotly_script=get_plotlyjs(), **values)
    return page.encode(errors="replace").decode()  # a path that is not valid Unicode cannot be written as it is


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("slm_lab.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=words.number, duration=words.duration, thousands="{:,}".format)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment
