"""Weight files that have been damaged."""

import zipfile

import pytest
from helpers import call, spec_of

import slm_lab
from slm_lab.experiment.control import Session


@pytest.mark.parametrize("best", [True, False])
def test_weights_whose_checksum_fails_are_refused_wherever_they_are_read(best, capsys):
    folder = Session(spec_of("PPO", frames=8, meta={"eval_episodes": 1}), "run").launch().folder
    path = folder.weights(0, 0, best)
    with zipfile.ZipFile(path) as archive:
        largest = max(archive.infolist(), key=lambda member: member.file_size)
    with path.open("r+b") as file:
        file.seek(largest.header_offset + 1024)
        file.write(bytes(4096))
    for command in (["eval", "run"], ["export", "run", "--out", "policy.pt2"]):
        status, _, messages = call(capsys, *command, *["--last"] * (not best))
        assert (status, f"{path.name} is damaged" in messages) == (2, True)
    with pytest.raises(slm_lab.InputError, match="is damaged"):
        slm_lab.load_policy("run", best=best)
    slm_lab.load_policy("run", best=not best)
