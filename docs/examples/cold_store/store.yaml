plain:
  env: {name: store.py:ColdStore, max_frame: 300000}

limited:
  env: {name: store.py:ColdStore, max_frame: 300000}
  meta: &question
    metrics: {bill: sum, temperature: max}
    objective: {metric: bill, goal: min, subject_to: {temperature: {at_most: 5}}}
    test_env: {}
    eval_episodes: 100
    random_seed: 1
    obs_names: [inside_c, outside_c, price, hour]
    action_names: [compressor_kw]

thermostat:
  agent: {algorithm: {name: Scripted, policy: store.py:thermostat}}
  env: {name: store.py:ColdStore, max_frame: 48}
  meta: *question
