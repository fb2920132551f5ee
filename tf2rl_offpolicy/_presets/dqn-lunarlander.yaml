description: Tuned for LunarLander. Dueling double DQN with 3-step returns, layer norm and a horizon that reaches the landing.
algos: [dqn]
envs: ["LunarLander-v*"]
settings:
  steps: 100_000
  learning_rate: {start: 1.5e-3, end: 0}
  batch_size: 128
  buffer_size: 100_000
  learning_starts: 1000
  gamma: 0.995
  target_update_interval: 256
  train_freq: 32
  gradient_steps: 16
  exploration_fraction: 0.1
  exploration_final_eps: 0.05
  double_q: true
  dueling: true
  n_steps: 3
  policy_kwargs: {net_arch: [128, 128], layer_norm: true}
scores: [{algo: dqn, env: LunarLander-v3, steps: 100_000, seeds: 5, mean_return: 228.7}]
