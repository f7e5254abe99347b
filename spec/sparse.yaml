# Rewards that come seldom. DoorKey needs the minigrid extra.

ppo_rnd_mountaincar:
  agent: &ppo
    algorithm:
      name: PPO
      time_horizon: 128
      minibatch_size: 128
      training_epoch: 4
      entropy_coef_spec: null
      noise_steps_spec: null
    net:
      hid_layers_activation: ReLU
      init_fn: null
      head_gain: 1
      optim_spec: {lr: 0.001}
      lr_scheduler_spec: {name: LinearToZero}
    curiosity: {name: RND, coef: 2}
  env: &car {name: MountainCar-v0, num_envs: 8, max_frame: 300000, reward_scale: 0.01, normalize_obs: true}

ppo_plain_mountaincar:
  agent: {<<: *ppo, curiosity: null}
  env: *car

ppo_doorkey:
  agent:
    algorithm:
      name: PPO
      time_horizon: 128
      minibatch_size: 128
      training_epoch: 8
      entropy_coef_spec: 0.03
      noise_steps_spec: null
    net: {init_fn: null, optim_spec: {lr: 0.0005}, lr_scheduler_spec: {name: LinearToZero}}
  env: {name: MiniGrid-DoorKey-5x5-v0, num_envs: 8, max_frame: 100000, normalize_obs: false, normalize_reward: false}
