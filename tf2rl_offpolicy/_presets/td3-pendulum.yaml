description: The RL Zoo's settings for Pendulum.
algos: [td3, ddpg]
envs: ["Pendulum-v*"]
settings:
  steps: 20_000
  eval_freq: 2000
  buffer_size: 200_000
  learning_starts: 10_000
  gamma: 0.98
  action_noise: 0.1
scores:
  - {algo: td3, env: Pendulum-v1, steps: 20_000, seeds: 3, mean_return: -136.7}
  - {algo: ddpg, env: Pendulum-v1, steps: 20_000, seeds: 3, mean_return: -135.8}
