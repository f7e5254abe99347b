rule:
  agent:
    algorithm: {name: Scripted, policy: "tasks.py:toward_goal", kwargs: {doubt: 0.4}}
  env: {name: "tasks.py:Line", num_envs: 2, max_frame: 400}
  meta:
    random_seed: 1
    compile: false
    log_frequency: 50
    eval_frequency: 100
    eval_episodes: 2
    checkpoint_frequency: 100
    metrics: {distance: mean}
    objective: {metric: distance, goal: min}
