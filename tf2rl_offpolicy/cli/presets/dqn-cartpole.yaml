description: The RL Zoo's settings for CartPole.
algos: [dqn]
envs: ["CartPole-v*"]
settings:
  steps: 50_000
  eval_freq: 5000
  learning_rate: 2.3e-3
  batch_size: 64
  buffer_size: 100_000
  learning_starts: 1000
  target_update_interval: 10
  train_freq: 256
  gradient_steps: 128
  exploration_fraction: 0.16
  exploration_final_eps: 0.04
  policy_kwargs: {net_arch: [256, 256]}
