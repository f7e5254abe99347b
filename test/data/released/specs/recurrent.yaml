recurrent:
  agent:
    algorithm: {name: SAC, training_frequency: 16, training_iter: 2, training_start_step: 32}
    memory: {batch_size: 4, max_size: 200}
    net:
      type: RecurrentNet
      fc_hid_layers: []
      rnn_hidden_size: 4
      seq_len: 4
      optim_spec: {lr: 0.01}
      gpu: false
      cell_type: LSTM
      burn_in: 2
      head_hid_layers: [8]
      update_type: polyak
      polyak_coef: 0.01
  env: {name: Pendulum-v1, max_frame: 400, max_t: 30}
  meta:
    random_seed: 1
    compile: false
    log_frequency: 50
    eval_frequency: 100
    eval_episodes: 2
    checkpoint_frequency: 100
    tensorboard: false
