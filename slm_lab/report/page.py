"""What every page shares: the templates, the charts' data and plotly's script."""

import hashlib
import json
import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import quote

import jinja2
from plotly.offline import get_plotlyjs

from slm_lab.report import words
from slm_lab.report.curves import AXES, Axis
from slm_lab.report.figures import Figure
from slm_lab.report.writing import MARK, write_output

LIVE = "live"  # the stamp of a page of something that was still running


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
    def figure(self) -> Figure:
        return self.views["frame"]

    @property
    def has_data(self) -> bool:
        return any(figure["data"] for figure in self.views.values())


@dataclass(frozen=True)
class Page:
    """A page in a run folder. Only the one at the top carries plotly's script: the others share a file."""

    path: Path
    home: Path  # the folder of the whole run or study
    template: str
    values: Callable[[], dict[str, Any]]
    stamp: str  # which changes with what it shows

    @property
    def key(self) -> str:
        return digest(str(self.path.relative_to(self.home)))

    @property
    def is_current(self) -> bool:
        return self.stamp != LIVE and has_stamp(self.path, self.stamp)

    def link(self, path: Path) -> str:
        return link(path, self.path.parent)

    def write(self) -> str:
        shared = None if self.path.parent == self.home else self.home / "plotly.min.js"
        if shared and not (shared.exists() and shared.stat().st_size == len(_plotly_bytes())):
            write_output(shared, _plotly_bytes())
        text = render(self.template, page=self, script=self.link(shared) if shared else None, **self.values())
        write_output(self.path, text)
        return text


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def has_stamp(path: Path, stamp: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return f'data-stamp="{stamp}"'.encode() in file.read(100)


def pulse_of(home: Path) -> Path:
    return home / "info" / "pulse.js"


def link(path: Path, start: Path) -> str:
    return quote(os.fsencode(os.path.relpath(path, start)))


def render(template: str, page: Page | None = None, script: str | None = None, **values: Any) -> str:
    """A template that extends base.html, filled in. All text is escaped unless the template says otherwise."""
    written = datetime.now().astimezone().isoformat(timespec="milliseconds")
    text = environment().get_template(template).render(page=page, script=script, written=written, **values)
    return text.encode(errors="replace").decode()  # a path that is not valid Unicode cannot be written as it is


@cache
def _plotly_bytes() -> bytes:
    return str(get_plotlyjs()).encode()


@cache
def environment() -> jinja2.Environment:
    made = jinja2.Environment(
        loader=jinja2.PackageLoader("slm_lab.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    made.filters.update(number=words.number, duration=words.duration, thousands="{:,}".format)
    made.filters.update(setting=words.setting, counted=words.counted, status=words.status_word, shell=shlex.quote)
    made.filters.update(pretty=partial(json.dumps, indent=2, ensure_ascii=False))
    made.globals.update(plotly_script=get_plotlyjs, pulse_of=pulse_of, mark=MARK)
    made.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return made
