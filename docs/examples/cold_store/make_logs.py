"""Writes logs.csv: made-up days of the cold store. Each degree above 5 spoils goods worth 1 in each half hour."""

import numpy as np
import pandas as pd
from store import MOST_KW, STEPS, ColdStore, thermostat

rng = np.random.default_rng(0)
store = ColdStore()
rows = []
for day in range(300):
    obs, _ = store.reset(seed=day)
    target = rng.uniform(2, 5.5)
    for _ in range(STEPS):
        kw = np.clip(thermostat(obs, target)[0] + rng.normal(0, 2.5), 0, MOST_KW)
        next_obs, reward, *_ = store.step([kw])
        rows.append([day, *obs, kw, reward - max(next_obs[0] - 5, 0)])
        obs = next_obs
columns = ["day", "inside_c", "outside_c", "price", "hour", "kw", "profit"]
pd.DataFrame(rows, columns=columns).to_csv("logs.csv", index=False)
