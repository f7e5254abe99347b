_corridor: &corridor
  env:
    name: corridor.py:Corridor
    kwargs: {length: 6}
    max_t: 30
    max_frame: 2000
  meta: {random_seed: 1}

own_env:
  <<: *corridor
  agent:
    algorithm: {name: PPO, time_horizon: 256}

own_algorithm:
  <<: *corridor
  agent:
    algorithm: {name: "weighted_regression.py:WeightedRegression", temperature: 0.5}
    net: {optim_spec: {lr: 0.01}}

own_variant:
  <<: *corridor
  agent:
    algorithm: {name: "simple_policy.py:SimplePolicyOptimization", time_horizon: 256}

own_off_policy:
  agent:
    algorithm: {name: "ddpg.py:DDPG", noise: 0.2, training_start_step: 200}
  env: {name: Pendulum-v1, max_frame: 400}
  meta: {random_seed: 1, eval_episodes: 2}

own_transform:
  <<: *corridor
  agent:
    algorithm: {name: "visit_bonus.py:CuriousPPO", time_horizon: 256}

own_memory:
  <<: *corridor
  agent:
    algorithm: {name: DQN, gamma: 0.9}
    memory: {name: "recent_replay.py:RecentReplay", candidates: 3}

own_net:
  <<: *corridor
  agent:
    algorithm: {name: PPO, time_horizon: 256}
    net: {type: "residual_net.py:ResidualNet", width: 16, blocks: 1}
