description: Tuned for LunarLanderContinuous. A long horizon and 5-step returns keep the lander from settling for a hover.
algos: [sac]
envs: ["LunarLanderContinuous-v*"]
settings:
  steps: 400_000
  normalize: true
  learning_rate: {start: 1.5e-3, end: 0}
  learning_starts: 10_000
  batch_size: 128
  gamma: 0.999
  n_steps: 5
  tau: 0.02
  train_freq: 32
  gradient_steps: 16
  policy_kwargs: {net_arch: [128, 128], layer_norm: true}
scores: [{algo: sac, env: LunarLanderContinuous-v3, steps: 400_000, seeds: 3, mean_return: 264.0}]
