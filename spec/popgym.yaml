# POPGym's RepeatPrevious asks for the suit of the card that was seen 3 steps ago, or on Medium 31. It needs the popgym
# extra. An answer is paid at once, so the discount is low, and rewards are scaled to 1 and -1.

_net: &net
  type: RecurrentNet
  shared: true
  init_fn: null
  head_gain: 1
  clip_grad_val: 1
  optim_spec: {lr: 0.003}
  lr_scheduler_spec: {name: LinearToZero}
_ppo: &ppo
  name: PPO
  gamma: 0.1
  time_horizon: 128
  training_epoch: 4
  minibatch_size: 256
  entropy_coef_spec: null
  noise_steps_spec: null
_easy: &easy {name: popgym-RepeatPreviousEasy-v0, num_envs: 16, max_frame: 300000, normalize_obs: false, reward_scale: 48}
_medium: &medium {name: popgym-RepeatPreviousMedium-v0, num_envs: 16, max_frame: 600000, normalize_obs: false, reward_scale: 72}

gru_repeat_easy: {agent: {algorithm: *ppo, net: {<<: *net, cell_type: GRU}}, env: *easy}
lstm_repeat_easy: {agent: {algorithm: *ppo, net: {<<: *net, cell_type: LSTM}}, env: *easy}
mingru_repeat_easy: {agent: {algorithm: *ppo, net: {<<: *net, cell_type: minGRU, rnn_num_layers: 3}}, env: *easy}
lru_repeat_easy: {agent: {algorithm: *ppo, net: {<<: *net, cell_type: LRU}}, env: *easy}
transformer_repeat_easy: {agent: {algorithm: *ppo, net: {<<: *net, cell_type: Transformer}}, env: *easy}

gru_repeat_medium: {agent: {algorithm: *ppo, net: {<<: *net, cell_type: GRU, seq_len: 64}}, env: *medium}
lru_repeat_medium: {agent: {algorithm: *ppo, net: {<<: *net, cell_type: LRU, seq_len: 64}}, env: *medium}
transformer_repeat_medium:
  agent:
    algorithm: *ppo
    net: {<<: *net, cell_type: Transformer, seq_len: 64, rnn_hidden_size: 32, attention_window: 32}
  env: *medium
