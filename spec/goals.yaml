# Goals that are reached only with hindsight. FetchReach needs the robotics extra.

tqc_her_fetch_reach:
  agent:
    algorithm: {name: TQC, gamma: 0.95, training_start_step: 1000, log_alpha_min: -5, noise_steps_spec: null}
    memory: {name: HindsightReplay}
    net: {hid_layers: [64, 64], layer_norm: false, lr_scheduler_spec: null}
  env: {name: FetchReach-v4, max_frame: 20000, normalize_obs: true, normalize_reward: false}

dqn_her_bit_flip:
  agent: &dqn
    algorithm:
      name: DQN
      gamma: 0.9
      num_step_returns: 1
      training_frequency: 64
      training_iter: 16
      training_start_step: 128
      noise_steps_spec: null
    memory: {name: HindsightReplay, batch_size: 128}
    net: {hid_layers: [256], optim_spec: {lr: 0.002}, lr_scheduler_spec: {name: LinearToZero}, update_type: replace}
  env: &bits
    name: "bit_flip.py:BitFlip"
    kwargs: {bits: 15}
    max_frame: 60000
    num_envs: 4
    normalize_obs: false
    normalize_reward: false

dqn_plain_bit_flip:
  agent: {<<: *dqn, memory: {batch_size: 128}}
  env: *bits
