description: For any env without a preset. Double DQN with 5-step returns on recent data.
algos: [dqn]
envs: ["*"]
settings:
  scale_observations: auto
  scale_rewards: auto
  learning_rate: {start: 2e-3, end: 0}
  buffer_size: 30000
  learning_starts: 1000
  batch_size: 128
  train_freq: 16
  gradient_steps: 8
  target_update_interval: 250
  exploration_final_eps: 0.02
  double_q: true
  n_steps: 5
  policy_kwargs: {net_arch: [64, 64], layer_norm: true}
