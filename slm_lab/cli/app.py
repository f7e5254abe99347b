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

File = Annotated[str, typer.Argument(metavar="FILE", help="A spec file, or the name of a shipped one.")]
Name = Annotated[str | None, typer.Argument(metavar="NAME", help="Which spec in the file, if it holds several.")]
Sets = Annotated[
    list[str] | None,
    typer.Option("--set", "-s", metavar="KEY=VALUE", help="Fill ${KEY}, or override a path such as env.max_frame=1e4."),
]
Workers = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Processes, or Slurm jobs at once. Default: one for each core.")
]
Ray = Annotated[str | None, typer.Option(metavar="local|auto|ADDRESS", help="Run on a private Ray, or on a cluster.")]
Slurm = Annotated[bool, typer.Option("--slurm", help="Run each session as a Slurm job, with meta.slurm's options.")]
Folder = Annotated[str, typer.Argument(metavar="DIR", help="A run folder, or `latest`.")]
TrialNumber = Annotated[int | None, typer.Option(min=0, metavar="N", help="Default: the best trial.")]
SessionNumber = Annotated[int | None, typer.Option(min=0, metavar="N", help="Default: the best session.")]
Last = Annotated[bool, typer.Option("--last", help="Take the final weights, not the best.")]
Sample = Annotated[bool, typer.Option("--sample", help="Draw actions as in training, as meta.eval_sample does.")]
On = Annotated[str, typer.Option(metavar="train|eval|test", help="Which of the run's environments.")]
_MODES = "train (the default), dev, search, study, train@DIR, train@latest, study@DIR, enjoy@PATH or eval@PATH."
_OUTPUTS = "A page (.html), a table (.tex, .md, .csv) or the curves (.pdf, .svg, .png)."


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
    """Train a spec, and write its run folder and report."""
    from slm_lab.cli.running import run_spec

    status = run_spec(file, name, mode, sets or [], out, context.obj, workers=workers, ray=ray, slurm=slurm)
    raise typer.Exit(EXIT_STATUS[status])


@app.command()
def check(file: File, name: Name = None, sets: Sets = None) -> None:
    """Validate a spec and explain it. Trains nothing."""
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
    """Go on with a run that was stopped, or with --set env.max_frame=N or meta.max_session=N for more."""
    from slm_lab.cli.running import resume_run

    raise typer.Exit(EXIT_STATUS[resume_run(folder, sets or [], context.obj, workers, ray, slurm)])


@app.command("eval")
def eval_(
    folder: Folder,
    others: Annotated[list[str] | None, typer.Argument(metavar="[DIR...]", help="More runs, for a table.")] = None,
    episodes: Annotated[int | None, typer.Option(min=1, metavar="N", help="Default: 30, or the test's own.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every figure as JSON.")] = False,
    sample: Sample = False,
    seed: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="A session's own repeats its evaluations.")
    ] = None,
    trial: TrialNumber = None,
    session: SessionNumber = None,
    last: Last = False,
    on: On = "eval",
    sets: Sets = None,
    trace: Annotated[Path | None, typer.Option(metavar="FILE", help="Write every step as a row of CSV.")] = None,
    worst: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="List the N worst episodes, and trace only those.")
    ] = None,
    sweeps: Annotated[
        list[str] | None,
        typer.Option("--sweep", metavar="KEY=A,B,C", help="Measure at each value. Repeat it for a grid."),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the table as .html or .csv.")] = None,
    logs: Annotated[
        bool, typer.Option("--logs", help="Estimate from logs: DIR --logs FILE, or else the run's own.")
    ] = False,
) -> None:
    """Measure a run's policy: its mean return and metrics, with intervals. --set changes the environment.

    Several runs, or --sweep, give a table in which every row has the same episodes.
    """
    log_file = others.pop() if logs and others else None
    is_table = bool(sweeps or out or others)
    if is_table and (trace or worst):
        raise InputError("--trace and --worst take one run at one setting, without --sweep or --out. Use --set.")
    with quick_imports():
        from slm_lab.cli import playing

    runs = [playing.saved_in(path, trial, session, last, sets or [], on) for path in (folder, *(others or ()))]
    if logs or runs[0].has_only_logs:
        if is_table or trace or worst or episodes:
            options = "--episodes, --trace, --worst, --sweep or --out"
            raise InputError(f"an estimate from logs takes one run, and no {options}. `slm-lab compare` takes several.")
        playing.print_estimate(runs[0], log_file, sample, seed or 0, as_json)
    elif is_table:
        from slm_lab.cli.sweeping import print_sweep

        print_sweep(runs, sweeps or [], episodes, sample, seed, as_json, out)
    else:
        playing.print_evaluation(runs[0], episodes, sample, seed, as_json, trace, worst)


@app.command()
def export(
    folder: Folder,
    onnx: Annotated[bool, typer.Option("--onnx", help="Write ONNX, as an --out that ends in .onnx does.")] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Ends in .pt2, .onnx or .c. Default: under DIR/export/.")
    ] = None,
    trial: TrialNumber = None,
    session: SessionNumber = None,
    last: Last = False,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Whose policy, of several agents.")] = None,
    no_check: Annotated[bool, typer.Option("--no-check", help="Do not compile a C file and play it.")] = False,
    sets: Sets = None,
) -> None:
    """Write a run's policy as one file that runs with torch alone, as ONNX, or as C."""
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
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="A new folder, for the dataset.")],
    episodes: Annotated[int, typer.Option(min=1, max=10**7, metavar="N")] = EPISODES,
    sample: Sample = False,
    seed: Annotated[int, typer.Option(min=0, metavar="N")] = 0,
    trial: TrialNumber = None,
    session: SessionNumber = None,
    last: Last = False,
    on: On = "train",
    sets: Sets = None,
) -> None:
    """Play a run's policy, and write its episodes as a Minari dataset for agent.dataset."""
    with quick_imports():
        from slm_lab.cli import playing

    playing.write_recording(playing.saved_in(folder, trial, session, last, sets or [], on), episodes, out, sample, seed)


@app.command()
def report(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A run folder, `latest`, or a folder of runs.")],
    paper: Annotated[bool, typer.Option("--paper", help="Also write a LaTeX table and figures to DIR/paper/.")] = False,
    no_clip: Annotated[bool, typer.Option("--no-clip", help="Do not run the environment to film the policy.")] = False,
) -> None:
    """Rebuild a run's report.html from its tables, during a run too. For a folder of runs, write index.html."""
    from slm_lab.cli.reporting import write_report

    write_report(folder, paper, clip=not no_clip)


@app.command()
def compare(
    folders: Annotated[list[str], typer.Argument(metavar="DIR...", help="Run folders, of any environments.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help=_OUTPUTS)] = Path("comparison.html"),
    games: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Of a game: between each two seeds. Default: up to 100.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Compare runs: print a table, and write a page with the table as CSV beside it.

    Runs of one game also play each other.
    """
    from slm_lab.cli.comparing import compare_runs

    compare_runs(folders, out, games, as_json)


@app.command("list")
def list_(what: Annotated[str | None, typer.Argument(metavar="[algorithms|specs|runs]")] = None) -> None:
    """List the algorithms, the shipped specs, or the runs under data/."""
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
