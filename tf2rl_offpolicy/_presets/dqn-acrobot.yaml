description: Tuned for Acrobot. Double DQN with 3-step returns and layer norm.
algos: [dqn]
envs: ["Acrobot-v*"]
settings:
  steps: 100_000
  learning_rate: {start: 1e-3, end: 0}
  batch_size: 128
  buffer_size: 50_000
  learning_starts: 1000
  target_update_interval: 256
  train_freq: 32
  gradient_steps: 32
  exploration_fraction: 0.1
  exploration_final_eps: 0.1
  double_q: true
  n_steps: 3
  policy_kwargs: {net_arch: [128, 128], layer_norm: true}
scores: [{algo: dqn, env: Acrobot-v1, steps: 100_000, seeds: 5, mean_return: -76.5}]
