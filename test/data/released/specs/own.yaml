own:
  agent:
    algorithm:
      name: "own.py:CentredDQN"
      gamma: 0.5
      centring: 0.05
      training_frequency: 16
      training_iter: 2
      training_start_step: 32
    memory: {name: "own.py:SweepingReplay", swept: 3, batch_size: 8, max_size: 200}
    net: {type: "own.py:TwoPartNet", width: 3, optim_spec: {lr: 0.01}, gpu: false}
  env: {name: "own.py:Beacon", max_frame: 400}
  meta:
    random_seed: 1
    compile: false
    log_frequency: 50
    eval_frequency: 100
    eval_episodes: 2
    checkpoint_frequency: 100
    tensorboard: false
