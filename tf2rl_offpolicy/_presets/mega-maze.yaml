description: MEGA on the maze, with networks and batches that are small enough for one core.
algos: [ddpg]
# A pattern that spells out less than omega-maze's, so that one is chosen unless this is asked for.
envs: ["PointMaze-*"]
settings:
  steps: 200_000
  n_envs: 16
  eval_env_kwargs: {test: true}
  eval_episodes: 30
  checkpoint_freq: 50_000
  goal_curiosity: {kind: mega, num_sampled_ags: 300, go_eexplore: 0.5, initial_cutoff: -20}
  replay_buffer_class: HerReplayBuffer
  replay_buffer_kwargs: {goal_selection_strategy: rfaab_2_4_1_1_2, future_warm_up: 25_000, termination: success}
  policy_kwargs:
    observation_keys: [observation, desired_goal]
    fourier_frequencies: [0.3, 0.7, 1.5, 3.1]
    net_arch: [96, 96, 96]
    layer_norm: true
  learning_starts: 5000
  batch_size: 192
  gradient_steps: 6
  policy_delay: 2
  gamma: 0.98
  target_clip: [-50, 0]
  tau: 0.05
  target_update_interval: 10
  gradient_clip_value: 5
  action_l2: 0.1
  action_noise: 0.1
  random_exploration: 0.1
# On the published layout; see docs/benchmarks.md.
scores: [{algo: ddpg, env: PointMaze-v0, steps: 200_000, seeds: 3, success_rate: 0.8}]
