search:
  agent:
    algorithm: {name: PPO, time_horizon: 32, training_epoch: 2, minibatch_size: 32}
    net: {type: RecurrentNet, fc_hid_layers: [], rnn_hidden_size: 4, seq_len: 4, optim_spec: {lr: 0.01}, gpu: false}
  env: {name: Pendulum-v1, max_frame: 128, max_t: 20}
  meta:
    random_seed: 1
    compile: false
    log_frequency: 50
    eval_frequency: 100
    eval_episodes: 2
    checkpoint_frequency: 100
    tensorboard: false
    max_trial: 5
    search_generation: 2
    search_objective: train_return
    search_scheduler: {grace_period: 64, reduction_factor: 2}
    search_confirm: {trials: 1, sessions: 2}
  search:
    agent.net.optim_spec.lr__loguniform: [0.003, 0.1]
    agent.algorithm.gamma__choice: [0.9, 0.99]
