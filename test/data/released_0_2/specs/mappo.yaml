mappo:
  agent:
    algorithm: {name: MAPPO, time_horizon: 16, training_epoch: 2, minibatch_size: 16}
    net: {hid_layers: [4], optim_spec: {lr: 0.01}, gpu: false}
  env: {name: "tasks.py:Walkers", num_envs: 2, max_frame: 400, normalize_reward: true}
  meta:
    random_seed: 1
    compile: false
    log_frequency: 50
    eval_frequency: 100
    eval_episodes: 2
    checkpoint_frequency: 100
