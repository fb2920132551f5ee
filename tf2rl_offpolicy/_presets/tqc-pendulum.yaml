description: The RL Zoo's settings for Pendulum.
algos: [tqc]
envs: ["Pendulum-v*"]
settings:
  steps: 20_000
  eval_freq: 2000
  learning_rate: 1e-3
