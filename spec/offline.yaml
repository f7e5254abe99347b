# Learning from the logs of a half-trained policy. It needs the minari extra. First make them:
#   slm-lab run offline.yaml teacher --out data/teacher
#   slm-lab record data/teacher --last --sample --episodes 200 --out data/pendulum-logs

teacher:
  agent:
    algorithm: {name: SAC, gamma: 0.98, training_start_step: 1000, log_alpha_min: -5, noise_steps_spec: null}
    net: {layer_norm: false, lr_scheduler_spec: null, polyak_coef: 0.01}
  env: {name: Pendulum-v1, max_frame: 3000, normalize_obs: false, normalize_reward: false}
  meta: {random_seed: 1}

_net: &net {layer_norm: false, optim_spec: {lr: 0.002}, lr_scheduler_spec: {name: LinearToZero}}
_env: &env {name: Pendulum-v1, max_frame: 30000, normalize_obs: false, reward_scale: 0.1}

bc_logs: {agent: {algorithm: {name: BC}, net: *net, dataset: data/pendulum-logs}, env: *env}
td3bc_logs:
  agent:
    algorithm: {name: TD3BC, gamma: 0.98, target_noise: 0.2, target_noise_clip: 0.5}
    net: *net
    dataset: data/pendulum-logs
  env: {<<: *env, normalize_obs: true}
iql_logs: {agent: {algorithm: {name: IQL, gamma: 0.98, beta: 10}, net: *net, dataset: data/pendulum-logs}, env: *env}
