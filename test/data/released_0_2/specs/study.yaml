study:
  agent:
    algorithm: {name: PPO, time_horizon: 16, training_epoch: 2, minibatch_size: 16}
    net: {hid_layers: [4], optim_spec: {lr: 0.01}, gpu: false}
  env: {name: "tasks.py:Line", max_frame: 160}
  meta:
    random_seed: 1
    compile: false
    log_frequency: 50
    eval_frequency: 100
    eval_episodes: 2
    checkpoint_frequency: 100
    max_session: 1
  study:
    variants:
      PPO: {}
      no clip: {agent.algorithm.clip_eps_spec: 1000}
      myopic: {agent.algorithm.gamma: 0.5}
