"""Playing `meta.test_env`, once everything has been chosen."""

from slm_lab.experiment.run import Run
from slm_lab.lib.errors import InputError, RunError
from slm_lab.lib.notices import TEST_FAILED, listening, warn
from slm_lab.lib.seeds import derive
from slm_lab.runs.summary import TrialSummary
from slm_lab.spec.model import Spec
from slm_lab.trained import play
from slm_lab.trained.saved import Saved


def play_test(run: Run, trials: list[TrialSummary], spec: Spec) -> None:
    """Tests each finished session once. Session i of every run with one root seed gets the same episodes."""
    sessions = [(trial, session) for trial in trials for session in trial.sessions if session.status == "finished"]
    untested = [(trial, session) for trial, session in sessions if session.test_return is None]
    if spec.meta.test_env is None or not untested:
        return
    run.summary.warnings.pop(TEST_FAILED, None)
    run.save()  # the weights are found through the summary
    with listening(run.tell):
        try:
            for trial, session in untested:
                saved = Saved(run.folder, trial.index, session.index, on="test")
                seed = derive(run.summary.random_seed, "test", session.index)
                evaluation = play.measure(saved, spec.meta.eval_episodes, sample=False, seed=seed)
                session.test_return = evaluation["mean"]
                session.test_metrics = evaluation["metrics"]
                for kind, text in evaluation["warnings"].items():
                    if kind not in run.summary.warnings:
                        warn(f"{kind} in the test", f"in the test, {text}")
        except (InputError, RunError) as error:
            warn(TEST_FAILED, f"meta.test_env could not be played, so some test figures are missing: {error}")
    run.summary.tests_played += 1
