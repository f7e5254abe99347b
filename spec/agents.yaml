# Three agents that must cover three landmarks. It needs the pettingzoo extra.

mappo_spread:
  agent:
    algorithm: {name: MAPPO, gamma: 0.95, time_horizon: 100, minibatch_size: 600, training_epoch: 8, entropy_coef_spec: 0.01}
    net:
      hid_layers_activation: ReLU
      init_fn: null
      head_gain: 1
      clip_grad_val: 10
      optim_spec: {lr: 0.001}
      lr_scheduler_spec: {name: LinearToZero}
  env: {name: "mpe2.simple_spread_v4:parallel_env", num_envs: 8, max_frame: 2000000, normalize_obs: true, normalize_reward: false}
