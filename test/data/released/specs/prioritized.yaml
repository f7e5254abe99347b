prioritized:
  agent:
    algorithm: {name: DQN, num_step_returns: 2, training_frequency: 16, training_iter: 2, training_start_step: 32}
    memory: {name: PrioritizedReplay, batch_size: 8, max_size: 200}
    net: {hid_layers: [8], optim_spec: {lr: 0.002}, gpu: false, update_frequency: 64, hid_layers_activation: Tanh}
  env: {name: CartPole-v1, max_frame: 400}
  meta:
    random_seed: 1
    compile: false
    log_frequency: 50
    eval_frequency: 100
    eval_episodes: 2
    checkpoint_frequency: 100
    tensorboard: false
