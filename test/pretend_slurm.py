"""Stand-ins for Slurm's commands, and a cluster whose jobs a test runs in its own process, one at a time.

Time stands still. Whenever the lab would wait, the cluster takes its next `step`, which a test can replace.
"""

import os
import pickle
import re
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pytest

from slm_lab.experiment.executors import pool, slurm
from slm_lab.experiment.executors.slurm import node
from slm_lab.session import loop

# The queue is a file of lines as squeue prints them. There is no sacct.
SBATCH = r"""
if [ "$1" = --test-only ]; then
  [ ! -f "$home/impossible" ] || { cat "$home/impossible" >&2; exit 1; }
  exit 0
fi
last=$(sed -n 's/^#SBATCH --array=0-\([0-9]*\).*/\1/p' "$1")
if [ $(($(grep -c 'PENDING\|RUNNING' "$home/queue") + ${last:-0})) -ge "$(cat "$home/limit")" ]; then
  echo "sbatch: error: QOSMaxSubmitJobPerUserLimit" >&2
  exit 1
fi
id=$(($(ls "$home/scripts" | wc -l) + 101))
cp "$1" "$home/scripts/$id"
env >"$home/variables/$id"
name=$(sed -n 's/^#SBATCH --job-name=//p' "$1")
[ -n "$last" ] || echo "$id|PENDING|Priority|$name" >>"$home/queue"
for index in $(seq 0 "${last:--1}"); do echo "${id}_$index|PENDING|Priority|$name" >>"$home/queue"; done
echo "Submitted batch job $id"
"""
SQUEUE = r"""
[ ! -f "$home/down" ] || { echo "Unable to contact slurm controller" >&2; exit 1; }
[ -n "${SQUEUE_PARTITION:-}" ] || cat "$home/queue"
"""
SCANCEL = r"""
shift
for id; do
  sed "s/^$id|[A-Z]*|[^|]*/$id|CANCELLED|None/" "$home/queue" >"$home/new" && mv "$home/new" "$home/queue"
done
"""


class Killed(BaseException):
    """Ends the run's process as `kill -9` does, as far as its jobs can tell."""


class PretendSlurm:
    def __init__(self, home, monkeypatch):
        self.home = home
        self.now = 1000.0
        self.step = self.run_next
        self.on_progress = lambda progress: None  # is called within a job
        self.ran = []
        for part in ("bin", "scripts", "variables"):
            (home / part).mkdir(parents=True)
        (home / "queue").touch()
        (home / "limit").write_text("1000")
        for name, text in {"sbatch": SBATCH, "squeue": SQUEUE, "scancel": SCANCEL, "srun": ""}.items():
            (home / "bin" / name).write_text(f'#!/bin/sh\nhome=$(dirname "$0")/..\n{text}')
            (home / "bin" / name).chmod(0o755)
        monkeypatch.setenv("PATH", f"{home / 'bin'}{os.pathsep}{os.environ['PATH']}")
        monkeypatch.setattr(slurm, "time", self)

    def monotonic(self):
        return self.now

    def sleep(self, _seconds):
        self.now += 100
        assert self.now < 10_000, "the run waits for ever"
        self.step()

    def jobs(self, *states):
        rows = [line.split("|") for line in (self.home / "queue").read_text().splitlines()]
        return [row[0] for row in rows if row[1] in states or not states]

    def scripts(self):
        return [path.read_text() for path in sorted((self.home / "scripts").iterdir())]

    def variables(self, job):
        lines = (self.home / "variables" / job.partition("_")[0]).read_text().splitlines()
        return dict(line.partition("=")[::2] for line in lines)

    def set(self, job, state, reason="None"):
        queue = self.home / "queue"
        queue.write_text(re.sub(rf"(?m)^{job}\|\w+\|[^|]*", f"{job}|{state}|{reason}", queue.read_text()))

    def add_a_strangers(self, job, name):
        with (self.home / "queue").open("a") as queue:
            print(job, "RUNNING", "None", name, sep="|", file=queue)

    def pickle_of(self, job):
        return next(Path().rglob(f"{job}_submitted.pkl"))

    def log_of(self, job):
        return self.pickle_of(job).with_name(f"{job}_0_log.out")

    def run_next(self, ends_as="COMPLETED"):
        for job in self.jobs("PENDING")[:1]:
            self.run(job, ends_as)

    def run(self, job, ends_as="COMPLETED"):
        self.ran.append(job)
        self.set(job, "RUNNING")
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv(node._KEY, self.variables(job)[node._KEY])
            patch.setattr(os, "_exit", lambda status: None)
            patch.setattr(loop, "_HEARTBEAT", 0)
            patch.setattr(node, "_PERIOD", 0)
            patch.setattr(pool, "watched", lambda name: nullcontext())
            patch.setattr(node, "WorkerPool", lambda size: _Watched(self))
            pickle.loads(self.pickle_of(job).read_bytes()).result()
        self.set(job, ends_as)

    @contextmanager
    def killing_the_run(self, after=lambda: None):
        """Kills the run at its first wait, once `after` has been called."""

        def kill():
            after()
            raise Killed

        self.step = kill
        with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
            patch.setattr(slurm.Slurm, "close", lambda self: None)
            patch.setattr("slm_lab.experiment.run.Run.close", lambda self, unfinished: None)
            yield
        self.step = self.run_next


class _Watched(pool.InProcess):
    def __init__(self, cluster):
        super().__init__()
        self.cluster = cluster

    def run(self, tasks, hear, stopping):
        def hear_too(task, event):
            hear(task, event)
            if isinstance(event, loop.Progress):
                self.cluster.on_progress(event)

        return super().run(tasks, hear_too, stopping)
