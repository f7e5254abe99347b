_shop: &shop
  name: inventory.py:Inventory
  kwargs: {demand: train.csv}

_question: &question
  random_seed: 1
  metrics: {cost: sum, service: last}
  objective: {metric: cost, goal: min, subject_to: {service: {at_least: 0.95}}}
  eval_env: {kwargs: {demand: valid.csv}}
  test_env: {kwargs: {demand: test.csv}}
  eval_episodes: 20

learner:
  agent:
    algorithm: {name: PPO, gamma: 0.95, lam: 0.8, time_horizon: 128, minibatch_size: 256, entropy_coef_spec: 0.01}
    net: {optim_spec: {lr: 0.002}}
  env: {<<: *shop, num_envs: 8, max_frame: 200000}
  meta: {<<: *question, max_session: 5, eval_frequency: 20000}

rule:
  agent:
    algorithm: {name: Scripted, policy: "inventory.py:reorder", kwargs: {below: 40, up_to: 70}}
  env: {<<: *shop, max_frame: 56}
  meta: {<<: *question, max_trial: 40}
  search:
    agent.algorithm.kwargs.below__randint: [20, 60]
    agent.algorithm.kwargs.up_to__randint: [40, 100]
