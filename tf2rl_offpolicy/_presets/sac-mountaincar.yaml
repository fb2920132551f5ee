description: The RL Zoo's settings for MountainCarContinuous, with gSDE.
algos: [sac, tqc]
envs: ["MountainCarContinuous-v*"]
settings:
  steps: 50_000
  eval_freq: 5000
  buffer_size: 50_000
  batch_size: 512
  learning_starts: 0
  ent_coef: 0.1
  gamma: 0.9999
  tau: 0.01
  train_freq: 32
  gradient_steps: 32
  use_sde: true
  policy_kwargs: {log_std_init: -3.67, net_arch: [64, 64]}
scores: [{algo: sac, env: MountainCarContinuous-v0, steps: 50_000, seeds: 5, mean_return: 94.2}]
