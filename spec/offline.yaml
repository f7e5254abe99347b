# Learning from the logs of a half-trained policy. It needs the minari extra. First make them:
#   slm-lab run offline.yaml teacher --out data/teacher
#   slm-lab record data/teacher --last --sample --episodes 200 --out data/pendulum-logs

teacher:
  agent:
    algorithm: {name: SAC}
    net: {optim_spec: {lr: 0.001}, update_type: polyak, polyak_coef: 0.01}
  env: {name: Pendulum-v1, max_frame: 3000}
  meta: {random_seed: 1}

_net: &net {optim_spec: {lr: 0.002}, lr_scheduler_spec: {name: LinearToZero}}
_env: &env {name: Pendulum-v1, max_frame: 30000, reward_scale: 0.1}

bc_logs: {agent: {algorithm: {name: BC}, net: *net, dataset: data/pendulum-logs}, env: *env}
td3bc_logs: {agent: {algorithm: {name: TD3BC, gamma: 0.98}, net: *net, dataset: data/pendulum-logs}, env: *env}
iql_logs: {agent: {algorithm: {name: IQL, gamma: 0.98, beta: 10}, net: *net, dataset: data/pendulum-logs}, env: *env}
