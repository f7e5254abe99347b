learner:
  agent:
    dataset: &logs {table: logs.csv, episode: day, obs: [inside_c, outside_c, price, hour], action: kw, reward: profit}
  env: {max_frame: 10000}
thermostat:
  agent: {algorithm: {name: Scripted, policy: store.py:thermostat}, dataset: *logs}
