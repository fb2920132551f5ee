description: HalfCheetah in under an hour of one core, by fewer and smaller updates than the RL Zoo's.
algos: [sac]
envs: [HalfCheetah-v4, HalfCheetah-v5]
settings:
  steps: 1_000_000
  checkpoint_freq: 100_000
  normalize: true
  learning_rate: {start: 1e-3, end: 1e-4}
  learning_starts: 10_000
  batch_size: 128
  train_freq: 8
  gradient_steps: 5
  policy_delay: 2
  tau: 0.01
scores: [{algo: sac, env: HalfCheetah-v5, steps: 1_000_000, seeds: 1, mean_return: 10370.2}]
