tic_tac_toe:
  agent:
    algorithm:
      name: PPO
      entropy_coef_spec: {name: linear_decay, start_val: 0.4, end_val: 0.2}
      lam: 0.6
      training_epoch: 4
      minibatch_size: 256
    net: {optim_spec: {lr: 0.002}}
  env: {name: "pettingzoo.classic.tictactoe_v3:raw_env", num_envs: 64, max_frame: 800000}
  meta:
    opponents: {random: random, perfect: "board_rules.py:perfect"}
    eval_sample: false  # nothing is hidden, so the best move needs no dice
    eval_frequency: 100000
    eval_episodes: 800

connect_four:
  agent:
    algorithm:
      name: PPO
      entropy_coef_spec: {name: linear_decay, start_val: 0.2, end_val: 0.08}
      minibatch_size: 256
    net: {type: ConvNet, conv_hid_layers: [[96, 4, 1, 0, 1]], batch_norm: false, optim_spec: {lr: 0.002}}
  env: {name: "pettingzoo.classic.connect_four_v3:raw_env", num_envs: 64, max_frame: 6000000}
  meta:
    opponents: {random: random, blocker: "board_rules.py:win_or_block"}
    eval_sample: false
    eval_frequency: 500000
    eval_episodes: 800

# The policy that wins most from a weak opponent is not the one that is hardest to beat. So these two evaluate only
# their last weights.
kuhn_poker:
  agent: {algorithm: {name: PPO}}
  env: {name: "shimmy:OpenSpielCompatibilityV0", kwargs: {game_name: kuhn_poker}, max_frame: 1000000}
  meta: {eval_frequency: 0, eval_episodes: 4000}

leduc_poker:
  agent:
    algorithm:
      name: PPO
      entropy_coef_spec: {name: linear_decay, start_val: 0.22, end_val: 0.14}
      lam: 0.5
      time_horizon: 64
      minibatch_size: 512
    net:
      hid_layers: [64, 64]
      hid_layers_activation: Tanh
      optim_spec: {lr: 0.002}
      lr_scheduler_spec: {name: LinearToMin, min_factor: 0}
    self_play: {pool: 0}
  env: {name: "shimmy:OpenSpielCompatibilityV0", kwargs: {game_name: leduc_poker}, max_frame: 5000000}
  meta: {eval_frequency: 0, eval_episodes: 4000}
