"""The commands and their options. Messages go to standard error and results to standard output."""

import gc
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from slm_lab.cli.common import EPISODES, Invocation, quick_imports, say
from slm_lab.lib.errors import InputError, RunError
from slm_lab.process.streams import sturdy_streams

EXIT_STATUS = {"finished": 0, "failed": 1, "interrupted": 130}

app = typer.Typer(
    help="A lab for reinforcement-learning experiments. Start with: slm-lab run demo.json",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

File = Annotated[
    str,
    typer.Argument(
        metavar="FILE", help="A spec file, or a spec file included in the package (see `slm-lab list specs`)."
    ),
]
Name = Annotated[str | None, typer.Argument(metavar="NAME", help="The name of the spec, if the file contains several.")]
Sets = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        "-s",
        metavar="KEY=VALUE",
        help="Override a key, such as env.max_frame=1e4, or fill in the variable ${KEY}.",
    ),
]
Workers = Annotated[
    int | None,
    typer.Option(
        min=1,
        metavar="N",
        help="How many worker processes or Slurm jobs run at once. Default: one process for each core.",
    ),
]
Ray = Annotated[
    str | None,
    typer.Option(metavar="local|auto|ADDRESS", help="Run on Ray: start it on this machine (local), or join a cluster."),
]
Slurm = Annotated[
    bool, typer.Option("--slurm", help="Run each session (seed) as a Slurm job, with the options in meta.slurm.")
]
Folder = Annotated[str, typer.Argument(metavar="DIR", help="A run folder, or `latest`.")]
TrialNumber = Annotated[
    int | None, typer.Option(min=0, metavar="N", help="Which trial of a search. Default: the best.")
]
SessionNumber = Annotated[int | None, typer.Option(min=0, metavar="N", help="Which session (seed). Default: the best.")]
Last = Annotated[bool, typer.Option("--last", help="Use the final checkpoint instead of the best one.")]
Sample = Annotated[bool, typer.Option("--sample", help="Sample actions as in training, instead of acting greedily.")]
On = Annotated[
    str, typer.Option(metavar="train|eval|test", help="Use the run's training, evaluation or test environment.")
]
_MODES = (
    "train (the default), dev (one seed, in this process, for debugging), search or study. train@DIR, train@latest "
    "and study@DIR resume a run. enjoy@PATH shows a trained policy, and eval@PATH evaluates it."
)
_OUTPUTS = "The file to write: a page (.html), a table (.tex, .md, .csv) or learning curves (.pdf, .svg, .png)."


@app.command()
def run(
    context: typer.Context,
    file: File,
    name: Name = None,
    mode: Annotated[str | None, typer.Argument(metavar="MODE", help=_MODES)] = None,
    sets: Sets = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The run folder. Default: data/NAME_TIME.")] = None,
    workers: Workers = None,
    ray: Ray = None,
    slurm: Slurm = False,
) -> None:
    """Train an agent from a spec, and write a run folder with a report."""
    from slm_lab.cli.running import run_spec

    status = run_spec(file, name, mode, sets or [], out, context.obj, workers=workers, ray=ray, slurm=slurm)
    raise typer.Exit(EXIT_STATUS[status])


@app.command()
def check(file: File, name: Name = None, sets: Sets = None) -> None:
    """Check a spec and show all its settings, without training."""
    from slm_lab.spec.jobs import expand, read_job
    from slm_lab.spec.raw import load_raw_spec

    job = read_job(file, sets or []) if name is None else None
    raw_specs = [raw for raw, _ in job] if job else [load_raw_spec(file, name, sets or [])]
    with quick_imports():
        from slm_lab.cli.explain import explain

    for raw in raw_specs:
        for expanded in expand(raw):
            explain(expanded)


@app.command()
def resume(
    context: typer.Context,
    folder: Folder,
    sets: Sets = None,
    workers: Workers = None,
    ray: Ray = None,
    slurm: Slurm = False,
) -> None:
    """Resume a stopped run, or extend a finished one.

    Add --set env.max_frame=N to train for longer, or --set meta.max_session=N to add seeds.
    """
    from slm_lab.cli.running import resume_run

    status = resume_run(folder, sets or [], context.obj, workers, ray, slurm)
    raise typer.Exit(EXIT_STATUS[status])


@app.command("eval")
def eval_(
    folder: Folder,
    others: Annotated[
        list[str] | None, typer.Argument(metavar="[DIR...]", help="More run folders, to evaluate in one table.")
    ] = None,
    episodes: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="How many episodes to run. Default: 30, or meta.eval_episodes for a game or with --on test.",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print all results as JSON.")] = False,
    sample: Sample = False,
    seed: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="N",
            help="The seed of the episodes. Give a session's seed to repeat the evaluation episodes of that session.",
        ),
    ] = None,
    trial: TrialNumber = None,
    session: SessionNumber = None,
    last: Last = False,
    on: On = "eval",
    sets: Sets = None,
    trace: Annotated[Path | None, typer.Option(metavar="FILE", help="Write every step to a CSV file.")] = None,
    worst: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="List the N worst episodes. --trace then writes only these episodes."),
    ] = None,
    sweeps: Annotated[
        list[str] | None,
        typer.Option(
            "--sweep",
            metavar="KEY=A,B,C",
            help="Evaluate at each value of an environment setting. Repeat the option for a grid.",
        ),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the table as .html or .csv.")] = None,
    logs: Annotated[
        bool,
        typer.Option(
            "--logs",
            help="Estimate the return from logged data: from the run's dataset, or from another with DIR --logs FILE.",
        ),
    ] = False,
) -> None:
    """Evaluate a trained policy, and print its mean return and metrics.

    Use --set to change the environment. With several runs or with --sweep, the result is a table in which every row
    is evaluated on the same episodes.
    """
    log_file = others.pop() if logs and others else None
    is_table = bool(sweeps or out or others)
    if is_table and (trace or worst):
        raise InputError(
            "--trace and --worst work on one run, and cannot be combined with --sweep or --out. "
            "To change the environment, use --set."
        )
    with quick_imports():
        from slm_lab.cli import playing

    runs = [playing.saved_in(path, trial, session, last, sets or [], on) for path in (folder, *(others or ()))]
    if logs or runs[0].has_only_logs:
        if is_table or trace or worst or episodes:
            options = "--episodes, --trace, --worst, --sweep or --out"
            raise InputError(
                f"an estimate from logs takes one run, and no {options}. For several runs, use `slm-lab compare`."
            )
        playing.print_estimate(runs[0], log_file, sample, seed or 0, as_json)
    elif is_table:
        from slm_lab.cli.sweeping import print_sweep

        print_sweep(runs, sweeps or [], episodes, sample, seed, as_json, out)
    else:
        playing.print_evaluation(runs[0], episodes, sample, seed, as_json, trace, worst)


@app.command()
def export(
    folder: Folder,
    onnx: Annotated[
        bool, typer.Option("--onnx", help="Export to ONNX. An --out that ends in .onnx does the same.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The file to write: .pt2, .onnx or .c. Default: in DIR/export/.")
    ] = None,
    trial: TrialNumber = None,
    session: SessionNumber = None,
    last: Last = False,
    agent: Annotated[
        str | None, typer.Option(metavar="NAME", help="The agent to export, in a multi-agent run.")
    ] = None,
    no_check: Annotated[
        bool, typer.Option("--no-check", help="Do not compile the C file to check its actions.")
    ] = False,
    sets: Sets = None,
) -> None:
    """Export a trained policy as a PyTorch, ONNX or C file."""
    with quick_imports():
        from slm_lab.cli import playing

    saved = playing.saved_in(folder, trial, session, last, sets or [])
    suffix = out.suffix.lower() if out else ""
    if out and suffix == ".c" and not onnx:
        playing.write_c_export(saved, out, agent, check=not no_check)
    else:
        playing.write_export(saved, onnx or suffix == ".onnx", out, agent)


@app.command()
def record(
    folder: Folder,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="A new folder to write the dataset to.")],
    episodes: Annotated[
        int, typer.Option(min=1, max=10**7, metavar="N", help="How many episodes to record.")
    ] = EPISODES,
    sample: Sample = False,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="The seed of the episodes.")] = 0,
    trial: TrialNumber = None,
    session: SessionNumber = None,
    last: Last = False,
    on: On = "train",
    sets: Sets = None,
) -> None:
    """Record a trained policy's episodes as a Minari dataset.

    To train on the dataset, name its folder in agent.dataset.
    """
    with quick_imports():
        from slm_lab.cli import playing

    saved = playing.saved_in(folder, trial, session, last, sets or [], on)
    playing.write_recording(saved, episodes, out, sample, seed)


@app.command()
def report(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A run folder, `latest`, or a folder of runs.")],
    paper: Annotated[bool, typer.Option("--paper", help="Also write a LaTeX table and figures to DIR/paper/.")] = False,
    no_clip: Annotated[bool, typer.Option("--no-clip", help="Do not record a video of the policy.")] = False,
) -> None:
    """Rebuild a run's report.html, even while the run is training.

    For a folder of runs, this writes index.html.
    """
    from slm_lab.cli.reporting import write_report

    write_report(folder, paper, clip=not no_clip)


@app.command()
def compare(
    folders: Annotated[list[str], typer.Argument(metavar="DIR...", help="Run folders. Their environments may differ.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help=_OUTPUTS)] = Path("comparison.html"),
    games: Annotated[
        int | None,
        typer.Option(
            min=0, metavar="N", help="For runs on a game: how many games each pair of seeds plays. Default: up to 100."
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Compare runs, and write the result as a page and a CSV table.

    Runs that were trained on the same game also play against each other.
    """
    from slm_lab.cli.comparing import compare_runs

    compare_runs(folders, out, games, as_json)


@app.command("list")
def list_(what: Annotated[str | None, typer.Argument(metavar="[algorithms|specs|runs]")] = None) -> None:
    """List the algorithms, the included specs, or the runs in data/."""
    from slm_lab.cli.listing import show

    show(what)


def main(arguments: Sequence[str] | None = None, may_fork: bool = False) -> None:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    gc.freeze()  # the modules loaded so far are then not walked again at exit
    with sturdy_streams(results=True):
        try:
            app(arguments, prog_name="slm-lab", obj=Invocation(shlex.join(["slm-lab", *arguments]), may_fork))
        except (InputError, RunError, OSError) as error:
            say(f"Error: {error}")
            sys.exit(2 if isinstance(error, InputError) else 1)
