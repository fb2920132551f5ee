description: Tuned for MountainCar. Without the Fourier features, most runs settle on a slower way up.
algos: [dqn]
envs: ["MountainCar-v*"]
settings:
  steps: 120_000
  normalize: true
  learning_rate: {start: 3e-3, end: 0}
  batch_size: 128
  buffer_size: 120_000
  learning_starts: 1000
  target_update_interval: 256
  train_freq: 32
  gradient_steps: 16
  exploration_fraction: 0.1
  exploration_final_eps: 0.07
  double_q: true
  n_steps: 3
  policy_kwargs: {net_arch: [64, 64], fourier_frequencies: [0.5, 1, 2, 4]}
scores: [{algo: dqn, env: MountainCar-v0, steps: 120_000, seeds: 5, mean_return: -100.4}]
