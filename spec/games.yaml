tic_tac_toe:
  agent: {algorithm: {name: PPO}}
  env: {name: "pettingzoo.classic.tictactoe_v3:raw_env", max_frame: 500000}
  meta:
    opponents: {random: random, perfect: "board_rules.py:perfect"}
    eval_sample: false

connect_four:
  agent: {algorithm: {name: PPO}}
  env: {name: "pettingzoo.classic.connect_four_v3:raw_env", max_frame: 3000000}
  meta:
    opponents: {random: random, blocker: "board_rules.py:win_or_block"}
    eval_sample: false

kuhn_poker:
  agent: {algorithm: {name: PPO}}
  env: {name: "shimmy:OpenSpielCompatibilityV0", kwargs: {game_name: kuhn_poker}, max_frame: 300000}

leduc_poker:
  agent: {algorithm: {name: PPO}}
  env: {name: "shimmy:OpenSpielCompatibilityV0", kwargs: {game_name: leduc_poker}, max_frame: 2000000}
