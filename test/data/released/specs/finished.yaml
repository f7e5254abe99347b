finished:
  agent:
    algorithm: {name: PPO, time_horizon: 16, training_epoch: 2, minibatch_size: 16}
    net: {hid_layers: [8], optim_spec: {lr: 0.01}, gpu: false}
  env: {name: CartPole-v1, max_frame: 300, num_envs: 2, normalize_obs: true, normalize_reward: true}
  meta:
    random_seed: 1
    compile: false
    log_frequency: 50
    eval_frequency: 100
    eval_episodes: 2
    checkpoint_frequency: null
    tensorboard: false
    max_session: 2
