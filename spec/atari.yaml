# Published settings, for any game: slm-lab run atari.yaml ppo_atari -s env=PongNoFrameskip-v4
# None has been run to its end with this lab. A frame here is one action, which is four of the emulator's.
# PPO, A2C and DQN have RL Baselines3 Zoo's settings, whose scores are for the NoFrameskip-v4 ids.

_env: &env {name: "${env}", max_frame: 10000000, normalize_obs: false, reward_scale: sign, life_loss_info: true}
_meta: &meta {log_frequency: 50000, eval_frequency: 250000, checkpoint_frequency: 250000}

ppo_atari:
  agent:
    algorithm:
      name: PPO
      time_horizon: 128
      minibatch_size: 256
      clip_eps_spec: {name: linear_decay, start_val: 0.1, end_val: 0}
      val_loss_coef: 0.5
      noise_steps_spec: null
    net:
      optim_spec: {eps: 0.00001}
      lr_scheduler_spec: {name: LinearToZero}
  env: {<<: *env, num_envs: 8}
  meta: *meta

a2c_atari:
  agent:
    algorithm: {name: A2C, num_step_returns: 5, normalize_advantages: none, entropy_coef_spec: 0.01, val_loss_coef: 0.25}
    net:
      # Zoo's RMSprop adds 0.00001 inside the square root and starts its average at 1. This eps stands in for that.
      optim_spec: {name: RMSprop, lr: 0.0007, eps: 0.003}
      lr_scheduler_spec: null
  env: {<<: *env, num_envs: 16}
  meta: *meta

dqn_atari:
  agent:
    algorithm:
      name: DQN
      training_frequency: 4
      training_start_step: 100000
      num_step_returns: 1
      explore_var_spec: {end_val: 0.01, end_step: 1000000}
      noise_steps_spec: null
    memory: {batch_size: 32, max_size: 100000}
    net: {loss_spec: {name: SmoothL1Loss}, clip_grad_val: 10, lr_scheduler_spec: null, update_frequency: 1000}
  env: *env
  meta: *meta

# Hessel et al. 2018. Its replay takes 7 GB.
rainbow_atari:
  agent:
    algorithm: {name: Rainbow, training_frequency: 4, training_start_step: 20000}
    memory: {batch_size: 32}
    net:
      fc_hid_layers: []
      stream_hid_layers: [512]
      optim_spec: {lr: 0.0000625, eps: 0.00015}
      lr_scheduler_spec: null
      update_frequency: 8000
  env: {<<: *env, max_frame: 50000000}
  meta: {<<: *meta, eval_frequency: 500000}
