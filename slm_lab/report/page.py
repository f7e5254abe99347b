"""What every page shares: the templates, the charts' data and one copy of plotly's script."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import jinja2
from plotly.offline import get_plotlyjs

from slm_lab.lib.errors import InputError
from slm_lab.lib.runs.files import write_text
from slm_lab.report import words
from slm_lab.report.curves import AXES, Axis
from slm_lab.report.figures import Figure


class Chart(NamedTuple):
    """A figure on a page. It has a view for each choice of the page's switch, or a single one."""

    title: str
    caption: str
    views: dict[str, Figure]
    absent: str = "Nothing was recorded."  # shown in place of a figure with no data
    rows: int = 0  # of a figure that is a list, and as tall as that needs
    columns: int = 0  # of a figure that scrolls sideways when they do not fit

    @classmethod
    def single(cls, title: str, caption: str, figure: Figure, **more: Any) -> Self:
        return cls(title, caption, {"frame": figure}, **more)

    @classmethod
    def switched(cls, title: str, caption: str, draw: Callable[[Axis], Figure], **more: Any) -> Self:
        return cls(title, caption, {axis: draw(axis) for axis in AXES}, **more)

    @property
    def has_data(self) -> bool:
        return any(figure["data"] for figure in self.views.values())


def write_output(path: Path, text: str) -> None:
    try:
        write_text(path, text)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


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
    environment.filters.update(setting=words.setting, counted=words.counted)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment
