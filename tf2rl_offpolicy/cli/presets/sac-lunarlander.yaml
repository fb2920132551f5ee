description: Tuned for LunarLanderContinuous. Small networks, and one update for every two steps.
algos: [sac]
envs: ["LunarLanderContinuous-v*"]
settings:
  steps: 400_000
  normalize: true
  learning_rate: {start: 1.5e-3, end: 0}
  learning_starts: 10_000
  batch_size: 128
  tau: 0.02
  train_freq: 32
  gradient_steps: 16
  policy_kwargs: {net_arch: [128, 128]}
