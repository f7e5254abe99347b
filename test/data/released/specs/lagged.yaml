lagged:
  agent:
    algorithm: {name: PPOSIL, time_horizon: 32, training_epoch: 2, minibatch_size: 16, policy_lag: 1}
    memory: {batch_size: 8, max_size: 200}
    net: {hid_layers: [8], optim_spec: {lr: 0.01}, gpu: false}
  env: {name: CartPole-v1, max_frame: 400}
  meta:
    random_seed: 1
    compile: false
    log_frequency: 50
    eval_frequency: 100
    eval_episodes: 2
    checkpoint_frequency: 100
    tensorboard: false
