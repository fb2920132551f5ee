description: For any env without a preset. Double DQN with 3-step returns.
algos: [dqn]
envs: ["*"]
settings:
  learning_rate: {start: 1e-3, end: 0}
  learning_starts: 500
  batch_size: 128
  target_update_interval: 250
  exploration_fraction: 0.2
  double_q: true
  n_steps: 3
  policy_kwargs: {net_arch: [256, 256]}
