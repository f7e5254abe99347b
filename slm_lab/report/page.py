"""What every page shares: the templates, the stamp and plotly's script."""

import hashlib
import json
import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
from plotly.offline import get_plotlyjs

from slm_lab.lib.secrets import hidden
from slm_lab.report import words
from slm_lab.report.figures import Chart
from slm_lab.report.writing import MARK, write_output
from slm_lab.runs.folder import RunFolder, pulse_of
from slm_lab.runs.summary import Summary

LIVE = "live"  # the stamp of a page of something that was still running


@dataclass(frozen=True)
class Page:
    """A page in a run folder. Only the one at the top carries plotly's script: the others share a file."""

    path: Path
    folder: RunFolder
    run: Summary
    template: str
    values: Callable[[], dict[str, Any]]
    stamp: str  # changes whenever the page's contents would

    @cached_property
    def home(self) -> Path:
        """Returns the folder of the whole run or study."""
        return self.folder.study or self.folder.path

    @property
    def key(self) -> str:
        return digest(str(self.path.relative_to(self.home)))

    @property
    def twin(self) -> Path:
        """Returns the path of the script that tells an open copy of this page what the page has become."""
        return self.home / "info" / "live" / f"{self.key}.js"

    @property
    def is_live(self) -> bool:
        return self.stamp == LIVE

    def link(self, path: Path) -> str:
        return link(path, self.path.parent)

    def write(self) -> None:
        script = None
        if self.path.parent != self.home:
            shared = self.home / "plotly.min.js"
            if not shared.exists() or shared.stat().st_size != len(_plotly_bytes()):
                write_output(shared, _plotly_bytes())
            script = self.link(shared)
        text = render(self.template, page=self, script=script, run=self.run, folder=self.folder, **self.values())
        write_output(self.path, text)
        contents = text[text.index("<main>") + len("<main>") : text.index("</main>")] if self.is_live else None
        write_output(self.twin, f"follow({json.dumps(self.stamp)}, {json.dumps(contents)})")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


def has_stamp(path: Path, stamp: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return f'data-stamp="{stamp}"'.encode() in file.read(100)


def link(path: Path, start: Path) -> str:
    return quote(os.fsencode(os.path.relpath(path, start)))


def render(template: str, page: Page | None = None, script: str | None = None, **values: Any) -> str:
    """Fills in a template that extends base.html. All text is escaped unless the template says otherwise."""
    written = datetime.now().astimezone().isoformat(timespec="milliseconds")
    return environment().get_template(template).render(page=page, script=script, written=written, **values)


@cache
def _plotly_bytes() -> bytes:
    return str(get_plotlyjs()).encode()


@cache
def environment() -> jinja2.Environment:
    jinja = jinja2.Environment(
        loader=jinja2.PackageLoader("slm_lab.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    jinja.filters.update(number=words.number, duration=words.duration, thousands="{:,}".format)
    jinja.filters.update(setting=words.setting, counted=words.counted, status=words.status_word, shell=shlex.quote)
    jinja.filters.update(pretty=partial(json.dumps, indent=2, ensure_ascii=False), interval_texts=words.interval_texts)
    jinja.filters.update(hidden=hidden, upper_first=words.upper_first, percent=words.percent)
    jinja.globals.update(plotly_script=get_plotlyjs, pulse_of=pulse_of, mark=MARK, Chart=Chart)
    jinja.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return jinja


def compile_templates(page_template: str) -> None:
    """Compiles a page's template, and the templates that pages share, before they are needed."""
    for name in (page_template, "base.html", "parts.html", "learning.html", "sessions.html"):
        environment().get_template(name)
