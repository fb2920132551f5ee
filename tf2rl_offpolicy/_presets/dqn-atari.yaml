description: The RL Zoo's settings for Atari games.
algos: [dqn]
envs: ["ALE/*", "*NoFrameskip-v*"]
settings:
  steps: 10_000_000
  eval_freq: 250_000
  eval_episodes: 5
  checkpoint_freq: 50_000
  learning_rate: 1e-4
  batch_size: 32
  buffer_size: 100_000
  learning_starts: 100_000
  train_freq: 4
  target_update_interval: 1000
  exploration_fraction: 0.1
  exploration_final_eps: 0.01
