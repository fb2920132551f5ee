description: Pong within a CPU's reach. Dueling DQN with 5-step returns and priorities.
algos: [dqn]
envs: ["ALE/Pong-v*", "PongNoFrameskip-v*", "Pong-v*"]
extends: dqn-atari
settings:
  steps: 1_000_000
  n_envs: 8
  eval_freq: 100_000
  checkpoint_freq: 25_000
  learning_rate: 2e-4
  learning_starts: 10_000
  train_freq: 1
  target_update_interval: 2000
  exploration_fraction: 0.05
  dueling: true
  n_steps: 5
  prioritized_replay: true
  policy_kwargs: {optimizer_kwargs: {eps: 1e-5}}
