compiled_dqn:
  agent:
    algorithm: {name: DQN, training_frequency: 16, training_iter: 2, training_start_step: 32}
    memory: {batch_size: 8, max_size: 200}
    net: {hid_layers: [4], optim_spec: {lr: 0.01}, gpu: false}
  env: {name: "tasks.py:Drift", num_envs: 2, max_frame: 400}
  meta:
    random_seed: 1
    compile: true
    log_frequency: 50
    eval_frequency: 100
    eval_episodes: 2
    checkpoint_frequency: 100
    metrics: {distance: mean}
