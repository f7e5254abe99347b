# Which of PPO's details matter? Run it with: slm-lab run study.yaml study
ppo_details:
  agent:
    algorithm: {name: PPO, time_horizon: 64, minibatch_size: 128, entropy_coef_spec: null, noise_steps_spec: null}
    net: {optim_spec: {lr: 0.001}, lr_scheduler_spec: {name: LinearToZero}, gpu: false}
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
      Pendulum:
        env.name: tensor/Pendulum-v1
        env.max_frame: 80000
        agent.algorithm.gamma: 0.95
        agent.net.hid_layers_activation: ReLU
        agent.net.log_std_init: 0
