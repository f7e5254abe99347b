# Goals that are reached only with hindsight. FetchReach needs the robotics extra.

tqc_her_fetch_reach:
  agent:
    algorithm: {name: TQC, gamma: 0.95}
    memory: {name: HindsightReplay, batch_size: 128}
    net: {hid_layers: [64, 64], optim_spec: {lr: 0.001}, update_type: polyak, polyak_coef: 0.02}
  env: {name: FetchReach-v4, max_frame: 20000, normalize_obs: true}

dqn_her_bit_flip:
  agent: &dqn
    algorithm: {name: DQN, gamma: 0.9, training_frequency: 64, training_iter: 16}
    memory: {name: HindsightReplay, batch_size: 128}
    net: {hid_layers: [256], optim_spec: {lr: 0.002}, lr_scheduler_spec: {name: LinearToZero}}
  env: &bits {name: "bit_flip.py:BitFlip", kwargs: {bits: 15}, max_frame: 60000, num_envs: 4}

dqn_plain_bit_flip:
  agent: {<<: *dqn, memory: {name: Replay, batch_size: 128}}
  env: *bits
