description: Hindsight replay for the Fetch robot, with the RL Zoo's settings for FetchReach.
algos: [sac, tqc]
envs: ["FetchReach*"]
settings:
  steps: 20_000
  eval_freq: 2000
  normalize: true
  replay_buffer_class: HerReplayBuffer
  gamma: 0.95
  learning_rate: 1e-3
  learning_starts: 1000
  policy_kwargs: {net_arch: [64, 64]}
scores: [{algo: sac, env: FetchReach-v4, steps: 20_000, seeds: 2, success_rate: 1.0}]
