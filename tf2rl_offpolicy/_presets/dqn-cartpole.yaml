description: Tuned for CartPole. Layer norm keeps a policy that balances from forgetting how.
algos: [dqn]
envs: ["CartPole-v*"]
settings:
  steps: 50_000
  eval_freq: 5000
  learning_rate: {start: 1e-3, end: 0}
  batch_size: 128
  buffer_size: 50_000
  learning_starts: 500
  target_update_interval: 128
  train_freq: 32
  gradient_steps: 16
  exploration_fraction: 0.1
  exploration_final_eps: 0.1
  double_q: true
  n_steps: 5
  policy_kwargs: {net_arch: [64, 64], layer_norm: true}
scores: [{algo: dqn, env: CartPole-v1, steps: 50_000, seeds: 5, mean_return: 500.0}]
