description: MinAtar's network and ε, with Adam and 3-step returns. Tuned on Breakout.
algos: [dqn]
envs: ["MinAtar/*"]
settings:
  steps: 500_000
  n_envs: 4
  eval_freq: 50_000
  checkpoint_freq: 50_000
  policy: CnnPolicy
  learning_rate: 5e-4
  batch_size: 32
  buffer_size: 100_000
  learning_starts: 5000
  train_freq: 1
  target_update_interval: 1000
  exploration_fraction: 0.09
  exploration_final_eps: 0.1
  n_steps: 3
  policy_kwargs: {features_extractor_kwargs: {convolutions: [[16, 3, 1]], features_dim: 128}}
scores: [{algo: dqn, env: MinAtar/Breakout-v0, steps: 500_000, seeds: 1, mean_return: 13.6}]
