description: The RL Zoo's settings for Acrobot.
algos: [dqn]
envs: ["Acrobot-v*"]
settings:
  steps: 100_000
  learning_rate: 6.3e-4
  batch_size: 128
  buffer_size: 50_000
  learning_starts: 0
  target_update_interval: 250
  train_freq: 4
  gradient_steps: -1
  exploration_fraction: 0.12
  exploration_final_eps: 0.1
  policy_kwargs: {net_arch: [256, 256]}
