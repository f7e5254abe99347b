# RL Baselines3 Zoo's settings, rounded. They were made for earlier versions of these tasks, and none has been run to its
# end with this lab. ppo.json has HalfCheetah and Hopper.
# slm-lab run mujoco.yaml ppo_walker2d, or for any task: slm-lab run mujoco.yaml sac_mujoco -s env=Ant-v5
# Zoo gives SAC and TD3 two million frames on Humanoid, and on Swimmer a gamma of 0.999 and 0.9999.

_ppo: &ppo {name: PPO, time_horizon: 512, minibatch_size: 64, noise_steps_spec: null}
_small: &small {log_std_init: 0, lr_scheduler_spec: null}
_large: &large
  hid_layers: [256, 256]
  hid_layers_activation: ReLU
  init_fn: null
  head_gain: 1
  log_std_init: -2
  lr_scheduler_spec: null
# The agent's actions span [-1, 1], so where a task's span another range, Zoo's log deviation is shifted to match.
_humanoid: &humanoid {<<: *large, log_std_init: -1.08}
_env: &env {max_frame: 1000000, normalize_obs: true, normalize_reward: true}
_off_policy_net: &off_policy_net {layer_norm: false, lr_scheduler_spec: null, polyak_coef: 0.005}
_any_env: &any_env {name: "${env}", max_frame: 1000000, normalize_obs: false, normalize_reward: false}

ppo_ant:
  agent:
    algorithm: {<<: *ppo, time_horizon: 2048, val_loss_coef: 0.5}
    net: {<<: *small, optim_spec: {lr: 0.0003, eps: 0.00001}}
  env: {<<: *env, name: Ant-v5}

ppo_swimmer:
  agent:
    algorithm: {<<: *ppo, gamma: 0.9999, lam: 0.98, time_horizon: 1024, minibatch_size: 256, val_loss_coef: 0.5}
    net: {<<: *small, optim_spec: {eps: 0.00001}}
  env: {<<: *env, name: Swimmer-v5, num_envs: 4}

ppo_walker2d:
  agent:
    algorithm:
      <<: *ppo
      minibatch_size: 32
      training_epoch: 20
      clip_eps_spec: 0.1
      entropy_coef_spec: 0.00059
      val_loss_coef: 0.87
    net: {<<: *small, clip_grad_val: 1, optim_spec: {lr: 0.000051, eps: 0.00001}}
  env: {<<: *env, name: Walker2d-v5}

ppo_humanoid:
  agent:
    algorithm:
      <<: *ppo
      gamma: 0.95
      lam: 0.9
      minibatch_size: 256
      training_epoch: 5
      clip_eps_spec: 0.3
      entropy_coef_spec: 0.0024
      val_loss_coef: 0.43
    net: {<<: *humanoid, clip_grad_val: 2, optim_spec: {lr: 0.000036, eps: 0.00001}}
  env: {<<: *env, name: Humanoid-v5, max_frame: 10000000}

ppo_humanoid_standup:
  agent:
    algorithm: {<<: *ppo, lam: 0.9, minibatch_size: 32, training_epoch: 20, clip_eps_spec: 0.3, val_loss_coef: 0.43}
    net: {<<: *humanoid, clip_grad_val: 0.7, optim_spec: {lr: 0.000026, eps: 0.00001}}
  env: {<<: *env, name: HumanoidStandup-v5, max_frame: 10000000}

ppo_reacher:
  agent:
    algorithm: {<<: *ppo, gamma: 0.9, lam: 1, minibatch_size: 32, training_epoch: 5, clip_eps_spec: 0.3, val_loss_coef: 0.95}
    net: {<<: *small, clip_grad_val: 0.9, optim_spec: {lr: 0.0001, eps: 0.00001}}
  env: {<<: *env, name: Reacher-v5}

ppo_inverted_pendulum:
  agent:
    algorithm: {<<: *ppo, gamma: 0.999, lam: 0.9, time_horizon: 32, training_epoch: 5, clip_eps_spec: 0.4, val_loss_coef: 0.2}
    net: {<<: *small, log_std_init: -1.1, clip_grad_val: 0.3, optim_spec: {lr: 0.00022, eps: 0.00001}}
  env: {<<: *env, name: InvertedPendulum-v5}

ppo_inverted_double_pendulum:
  agent:
    algorithm: {<<: *ppo, gamma: 0.98, lam: 0.8, time_horizon: 128, minibatch_size: 128, clip_eps_spec: 0.4, val_loss_coef: 0.7}
    net: {<<: *small, optim_spec: {lr: 0.00016, eps: 0.00001}}
  env: {<<: *env, name: InvertedDoublePendulum-v5}

sac_mujoco:
  agent:
    algorithm: {name: SAC, training_start_step: 10000, noise_steps_spec: null}
    memory: {batch_size: 256}
    net: {<<: *off_policy_net, hid_layers: [256, 256], optim_spec: {lr: 0.0003}}
  env: *any_env

td3_mujoco:
  agent:
    algorithm: {name: TD3, training_start_step: 10000, target_noise: 0.2, target_noise_clip: 0.5, noise_steps_spec: null}
    memory: {batch_size: 256}
    net: {<<: *off_policy_net, hid_layers: [400, 300], optim_spec: {lr: 0.001}}
  env: *any_env
