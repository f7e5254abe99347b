"""Check every spec under a folder, and train each for a few updates: python benchmark/train_specs.py FOLDER

Each is checked as written, and then trained with small sizes. If the folder has an index.json, a list of
{"file", "name", "runnable"}, only the entries marked runnable are taken.
"""

import argparse
import json
import logging
import sys
import tempfile
from pathlib import Path

from slm_lab.build import make_plan
from slm_lab.build.resolve import resolve
from slm_lab.experiment.control import Session, Trial
from slm_lab.lib.errors import RunError
from slm_lab.spec.jobs import expand
from slm_lab.spec.raw import load_raw_spec, specs_in, variables_in
from slm_lab.spec.text.reader import read_file

SMALL = {
    "algorithm": {"time_horizon": 4, "training_epoch": 1, "minibatch_size": 4, "training_start_step": 8},
    "memory": {"batch_size": 4, "max_size": 100},
}
SMALL["algorithm"] |= {"training_frequency": 4, "training_iter": 1, "training_batch_iter": 1, "num_step_returns": 4}


def entries(folder):
    if (index := folder / "index.json").is_file():
        return [(folder / entry["file"], entry["name"]) for entry in json.loads(index.read_text()) if entry["runnable"]]
    files = sorted(path for path in folder.rglob("*") if path.suffix in (".json", ".yaml", ".yml"))
    return [(path, name) for path in files for name in specs_in(read_file(path), path.stem)]


def draft_of(path, name):
    """With its variables filled by an environment that suits it."""
    raw = expand(load_raw_spec(path, name))[0]
    sees_images = "conv" in json.dumps(raw.body).lower()
    values = {"env": "ALE/Pong-v5" if sees_images else "Hopper-v5", "max_frame": "1e6"}
    sets = [f"{variable}={values[variable]}" for variable in variables_in(raw.body) if variable in values]
    return expand(load_raw_spec(path, name, sets))[0]


def shrunk(spec):
    body = spec.to_dict()
    for block, sizes in SMALL.items():
        keys = body["agent"][block]
        keys |= {key: min(keys[key], most) for key, most in sizes.items() if keys.get(key)}
    sessions = min(spec.meta.max_session, 2) if spec.meta.distributed else 1
    body["env"] |= {"num_envs": min(spec.env.num_envs, 2), "max_frame": 32 * sessions}
    if spec.memory.cls.whole_episodes:
        body["env"]["max_t"] = 4
    body["meta"] |= {"max_session": sessions, "eval_episodes": 1, "eval_max_t": 16, "compile": False}
    return body


def gradient_steps(path, name):
    raw = draft_of(path, name)
    make_plan(spec := resolve(raw), parallel=1)
    with tempfile.TemporaryDirectory() as out:
        result = (Trial if spec.meta.distributed else Session)(load_raw_spec(shrunk(spec)), out).launch()
        if result.status != "finished":
            raise RunError(result.summary["trials"][0]["sessions"][0]["error"])
        return int(result.train_df.opt_step.max())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", default=[""], help="take the specs whose file or name holds such a text")
    options = parser.parse_args()
    logging.getLogger("slm_lab").setLevel(logging.ERROR)
    chosen = [
        (path, name) for path, name in entries(options.folder) if any(text in f"{path} {name}" for text in options.only)
    ]
    trained = 0
    for path, name in chosen:
        try:
            steps = gradient_steps(path, name)
            outcome, trained = f"{steps} gradient steps", trained + (steps > 0)
        except Exception as error:  # one spec's crash must not hide the others' results
            outcome = f"FAILED: {type(error).__name__}: {error}"
        print(f"{path.relative_to(options.folder)} {name}: {outcome}", flush=True)
    print(f"{trained} of {len(chosen)} specs passed the check and trained")
    sys.exit(trained < len(chosen))
