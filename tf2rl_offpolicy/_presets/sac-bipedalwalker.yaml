description: The RL Zoo's settings for BipedalWalker, with gSDE.
algos: [sac, tqc]
envs: ["BipedalWalker-v*"]
settings:
  steps: 500_000
  learning_rate: 7.3e-4
  buffer_size: 300_000
  learning_starts: 10_000
  gamma: 0.98
  tau: 0.02
  train_freq: 64
  gradient_steps: 64
  use_sde: true
  policy_kwargs: {log_std_init: -3, net_arch: [400, 300]}
