"""Recognises a model that Stable-Baselines3 saved, which a user may give in the place of a run."""

import zipfile
from pathlib import Path

from slm_lab.lib.errors import InputError

_VERSION_ENTRY = "_stable_baselines3_version"


def refuse_sb3_archive(path: Path) -> None:
    """Raises an `InputError` if the path names such a model. As in Stable-Baselines3, it may leave out `.zip`."""
    archive = path if path.exists() else Path(f"{path}.zip")
    if _is_sb3_archive(archive):
        raise InputError(
            f"{archive} is a Stable-Baselines3 model, and the lab can only load the weights of its own runs. "
            'To score the model or to record its episodes, see "Scoring an SB3 model" in docs/from-sb3.md.'
        )


def _is_sb3_archive(path: Path) -> bool:
    """Reads only the names in the archive, because its contents are pickles."""
    if not path.is_file():
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            return _VERSION_ENTRY in archive.namelist()
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        return False
