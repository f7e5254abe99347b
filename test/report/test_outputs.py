"""Images, TensorBoard's files, and outputs that cannot be written."""

from types import SimpleNamespace

import pytest
from report.made_up import Session, learner, make_run, make_search

import slm_lab
from slm_lab.report.graphs import graphs_of
from slm_lab.report.search.record import SearchRecord
from slm_lab.session.callbacks.tensorboard import EventFile


def test_the_graphs_have_slm_labs_names():
    assert list(graphs_of(make_run("run", learner()).trial())) == [
        "trial_t0_trial_graph_mean_returns_vs_frames",
        "trial_t0_trial_graph_mean_returns_ma_vs_frames",
        "trial_t0_s0_session_graph_train_mean_returns_vs_frames",
        "trial_t0_s0_session_graph_eval_mean_returns_vs_frames",
    ]


@pytest.mark.parametrize(("rows", "step"), [(2, 50_000), (9, 1000)])
def test_a_small_run_has_none(rows, step):
    assert graphs_of(make_run("run", Session([30] * rows), step=step).trial()) == {}


def test_a_search_and_its_best_trial_are_drawn_without_a_browser(monkeypatch):
    monkeypatch.setenv("PATH", "")
    result = make_search("run", trials=4, step=5000)
    result.write_report()
    images = {path.stem: path.read_bytes() for path in (result.path / "graph").iterdir()}
    assert set(images) == set(graphs_of(SearchRecord(result.folder, result.folder.read_summary())))
    assert len(images) == 3 and "hunt_experiment_graph" in images
    assert all(image.startswith(b"\x89PNG") and len(image) > 10_000 for image in images.values())


def test_outputs_that_fail_give_one_warning(caplog):
    result = make_run("run", learner())
    result.folder.table(0, 0, "train").write_text("a,b\n1,2\n1,2,3,4\n")
    result.write_outputs()
    (warning,) = caplog.messages
    assert "the metrics" in warning and "report.html" in warning and "cannot be read" in warning


def test_tensorboard_has_each_row_once():
    loader = pytest.importorskip("tensorboard.backend.event_processing.event_file_loader")

    def logged(tag):
        files = (result.path / "log" / "board_t0_s0").iterdir()
        events = [event for file in files for event in loader.LegacyEventFileLoader(str(file)).Load()]
        return [
            (event.step, value.simple_value) for event in events for value in event.summary.value if value.tag == tag
        ]

    meta = {"tensorboard": True, "log_frequency": 100, "eval_frequency": 150, "eval_episodes": 1, "random_seed": 1}
    env = {"name": "CartPole-v1", "max_frame": 300, "num_envs": 1}
    result = slm_lab.run({"board": {"agent": {"algorithm": {"name": "Random"}}, "env": env, "meta": meta}}, mode="dev")
    rows = list(zip(result.train_df.frame, result.train_df.total_reward, strict=True))
    assert logged("train/total_reward") == rows and len(rows) == 3
    assert [step for step, _ in logged("eval/total_reward")] == [150, 300]

    table = result.folder.table(0, 0, "train")  # a resume cuts it back to the checkpoint, and goes on
    table.write_text("".join(table.read_text().splitlines(keepends=True)[:-1]))
    events = EventFile(SimpleNamespace(folder=result.folder, config=(0, 0)))
    events.on_start()
    events.on_log({"frame": 300, "wall_t": 1, "total_reward": 7})
    assert logged("train/total_reward") == [*rows[:2], (300, 7)]
