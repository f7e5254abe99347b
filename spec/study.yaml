# Which of PPO's details matter? Run it with: slm-lab run study.yaml study
ppo_details:
  agent:
    algorithm: {name: PPO, gamma: 0.99, lam: 0.95, time_horizon: 64, training_epoch: 10, minibatch_size: 128}
    net:
      init_fn: orthogonal_
      head_gain: 0.01
      clip_grad_val: 0.5
      optim_spec: {lr: 0.001}
      lr_scheduler_spec: {name: LinearToZero}
      gpu: false
  env: {name: tensor/CartPole-v1, num_envs: 8, max_frame: 40000, normalize_obs: true, normalize_reward: true}
  meta: {max_session: 12, random_seed: 1, compile: true, log_frequency: 5000, eval_frequency: 4000}
  study:
    variants:
      PPO: {}
      no clipping: {agent.algorithm.clip_eps_spec: 1000}
      no GAE: {agent.algorithm.lam: 1}
      no normalising: {env.normalize_obs: false, env.normalize_reward: false}
      one epoch: {agent.algorithm.training_epoch: 1}
    envs:
      CartPole: {env.max_frame: 20000}
      Acrobot: {env.name: tensor/Acrobot-v1}
      Pendulum: {env.name: tensor/Pendulum-v1, env.max_frame: 80000, agent.algorithm.gamma: 0.95, agent.net.log_std_init: 0}
