simba:
  agent:
    algorithm: {name: SimbaV2, num_atoms: 11, training_frequency: 16, training_iter: 2, training_start_step: 32}
    memory: {batch_size: 8, max_size: 200}
    net: {hid_layers: [4], critic_hid_layers: [4], gpu: false}
  env: {name: "tasks.py:Line", kwargs: {action: continuous}, num_envs: 2, max_frame: 400}
  meta:
    random_seed: 1
    compile: false
    log_frequency: 50
    eval_frequency: 100
    eval_episodes: 2
    checkpoint_frequency: 100
