hindsight:
  agent:
    algorithm: {name: DQN, training_frequency: 16, training_iter: 2, training_start_step: 32}
    memory: {name: HindsightReplay, batch_size: 8, max_size: 200}
    net: {hid_layers: [4], optim_spec: {lr: 0.01}, gpu: false}
  env: {name: "tasks.py:GoalLine", max_frame: 400, normalize_obs: true}
  meta:
    random_seed: 1
    compile: false
    log_frequency: 50
    eval_frequency: 100
    eval_episodes: 2
    checkpoint_frequency: 100
