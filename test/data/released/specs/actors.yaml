actors:
  agent:
    algorithm: {name: IMPALA, num_actors: 1, training_frequency: 25}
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
