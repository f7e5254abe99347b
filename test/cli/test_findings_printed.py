"""A run, a search and a study end by printing their findings."""

import pytest
from helpers import call, spec_of, write_spec

import slm_lab

pytestmark = pytest.mark.usefixtures("in_process")

RATE = "agent.net.optim_spec.lr"
TOO_LOW = "The learning rate is too low"


def frozen_spec(**meta):
    """Returns a short spec whose learning rate is far too low."""
    meta |= {"eval_episodes": 1, "max_session": 1}
    return spec_of("A2C", net={"optim_spec": {"lr": 1e-8}}, training_frequency=16, frames=64, meta=meta)


def printed_findings(capsys, spec, mode):
    status, out, messages = call(capsys, "run", write_spec(spec), "test", mode, "--out", "run")
    assert status == 0, messages
    return [line for line in out.splitlines() if line.startswith("Finding")]


def test_a_run_prints_each_finding_with_its_evidence_and_advice(capsys):
    lines = printed_findings(capsys, frozen_spec(), "train")
    findings = slm_lab.Result("run").findings()
    assert lines == [f"Finding: {finding.title}. {finding.evidence} {finding.advice}" for finding in findings]
    assert TOO_LOW in lines[0]
    assert f"Try {RATE}=0.001." in lines[0]


def test_a_run_with_no_finding_prints_none(capsys):
    assert printed_findings(capsys, spec_of("Random", frames=64, meta={"eval_episodes": 1}), "train") == []


def test_a_search_prints_the_findings_of_its_best_trial(capsys):
    spec = frozen_spec(search_confirm={"trials": 0})
    spec["test"]["search"] = {f"{RATE}__grid_search": [2e-8, 3e-8]}
    lines = printed_findings(capsys, spec, "search")
    summary = slm_lab.Result("run").summary
    best = summary["trials"][summary["best_trial"]]
    assert lines[0].startswith(f"Finding for trial {best['index']}: {TOO_LOW}.")
    assert f"with a learning rate of {best['params'][RATE]:g}," in lines[0]


def test_a_study_prints_a_line_for_each_cell_that_has_findings(capsys):
    spec = frozen_spec()
    spec["test"]["study"] = {"variants": {"frozen": {}, "usual": {RATE: 0.001}}}
    lines = printed_findings(capsys, spec, "study")
    (line,) = [line for line in lines if TOO_LOW in line]
    assert line.startswith(f"Findings for frozen on CartPole-v1: {TOO_LOW}")
