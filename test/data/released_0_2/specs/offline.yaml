offline:
  agent:
    algorithm: {name: IQL}
    dataset: logs
    memory: {batch_size: 8}
    net: {hid_layers: [4], optim_spec: {lr: 0.01}, gpu: false}
  env: {name: "tasks.py:Line", kwargs: {action: continuous}, max_frame: 400, reward_scale: 0.5}
  meta:
    random_seed: 1
    compile: false
    log_frequency: 50
    eval_frequency: 100
    eval_episodes: 2
    checkpoint_frequency: 100
