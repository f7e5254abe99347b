import pytest
from report.made_up import Session, learner, make_run

from slm_lab import InputError


def test_tables_stack_the_sessions():
    result = make_run("run", Session([1, 2]), Session([3]), Session([], status="waiting"))
    for table in (result.train_df, result.eval_df):
        assert list(table.columns[:2]) == ["trial", "session"]
        assert table[["session", "total_reward"]].to_numpy().tolist() == [[0, 1], [0, 2], [1, 3]]
        assert table.frame.dtype == "int64"
    assert result.episodes_df.groupby("session").episodes.sum().tolist() == [10, 5]
    assert result.sessions_df.seed.tolist() == [100, 101, 102]


def test_half_a_line_is_not_read():
    result = make_run("run", Session([1, 2], status="running"), status="running")
    table = result.folder.table(0, 0, "train")
    table.write_text(table.read_text() + "3.0,2.0,30")
    result.folder.table(0, 0, "eval").write_text("total_reward,tot")
    result.folder.episodes(0, 0).unlink()
    assert result.train_df.frame.tolist() == [1000, 2000]
    assert result.eval_df.empty and result.episodes_df.empty
    assert result.figure().data[0].y == (1, 2)


def test_a_damaged_table_is_named():
    result = make_run("run", Session([1, 2]))
    result.folder.table(0, 0, "train").write_text("a,b\n1,2\n1,2,3,4\n")
    with pytest.raises(InputError, match=r"session_df_train\.csv cannot be read"):
        result.write_report()


def test_writing_the_report_changes_nothing_else():
    result = make_run("run", learner())

    def files():
        return {path: path.read_bytes() for path in result.path.rglob("*") if path.is_file()}

    before = files()
    assert result.write_report(images=False) == result.report_path
    after = files()
    assert after.pop(result.report_path).startswith(b"<!doctype html>")
    assert after.pop(*result.path.glob("info/live/*.js")).startswith(b"follow(")
    assert after == before


def test_the_repr_gives_the_result():
    text = repr(make_run("run", Session([30, 400]), Session([30, 500])))
    assert "finished: PPO reached a return of 450.0 on CartPole-v1 after 2,000 frames, the mean of 2 seeds" in text


def test_figures_for_a_notebook():
    result = make_run("run", Session([30, 400], {"kl": [0.1, 0.2]}))
    assert result.figure("eval").data[0].x == (1000, 2000)
    assert result.figure("kl", x="wall_t").data[0].x == (2, 4)
    assert result.figure("train", x="wall_t").data[0].x[:2] == (0.4, 0.8)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda result: result.figure("entrpy"), "Did you mean 'entropy'"),
        (lambda result: result.figure(x="frames"), "Did you mean 'frame'"),
        (lambda result: result.session_metrics(1), "no session 1"),
        (lambda result: result.session_metrics(mode="test"), "'train' or 'eval'"),
        (lambda result: result.metrics(3), "no trial 3"),
    ],
)
def test_a_wrong_choice_is_explained(call, cause):
    with pytest.raises(InputError, match=cause):
        call(make_run("run", learner(entropy=0.5)))


def test_a_columns_name_is_not_markup_in_a_notebook():
    figure = make_run("run", Session([30], {"<b>mine</b>": [1]})).figure("<b>mine</b>")
    assert figure.layout.yaxis.title.text == "&lt;b&gt;mine&lt;/b&gt;"
