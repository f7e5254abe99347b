"""The commands and their options. Messages go to standard error and results to standard output."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from slm_lab.lib.errors import InputError, RunError

EXIT_STATUS = {"finished": 0, "failed": 1, "interrupted": 130}

app = typer.Typer(
    help="A lab for reinforcement-learning experiments. Start with: slm-lab run demo.json",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

File = Annotated[str, typer.Argument(metavar="FILE", help="A spec file, or the name of a shipped one.")]
Name = Annotated[str | None, typer.Argument(metavar="NAME", help="Which spec in the file, if it holds several.")]
Sets = Annotated[
    list[str] | None,
    typer.Option("--set", "-s", metavar="KEY=VALUE", help="Fill ${KEY}, or override a path such as env.max_frame=1e4."),
]
Workers = Annotated[int | None, typer.Option(min=1, metavar="N", help="Processes. Default: one for each core.")]


@app.command()
def run(
    context: typer.Context,
    file: File,
    name: Name = None,
    mode: Annotated[str | None, typer.Argument(metavar="MODE", help="train (the default) or dev.")] = None,
    sets: Sets = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The run folder. Default: data/NAME_TIME.")] = None,
    workers: Workers = None,
) -> None:
    """Train a spec, and write its run folder and report."""
    from slm_lab.cli.running import run_spec

    raise typer.Exit(EXIT_STATUS[run_spec(file, name, mode, sets or [], out, workers, command=context.obj)])


@app.command()
def check(file: File, name: Name = None, sets: Sets = None) -> None:
    """Validate a spec and explain it. Trains nothing."""
    from slm_lab.spec.draft import load_draft
    from slm_lab.spec.jobs import expand, read_job

    job = read_job(file, sets or []) if name is None else None
    drafts = [draft for draft, _ in job] if job else [load_draft(file, name, sets or [])]
    from slm_lab.cli.explain import explain

    for draft in drafts:
        for one in expand(draft):
            explain(one)


@app.command("list")
def list_(what: Annotated[str | None, typer.Argument(metavar="[algorithms|specs|runs]")] = None) -> None:
    """List the algorithms, the shipped specs, or the runs under data/."""
    from slm_lab.cli.listing import show

    show(what)


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    try:
        app(arguments, prog_name="slm-lab", obj=shlex.join(["slm-lab", *arguments]))
    except (InputError, RunError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
