description: Rainbow's six additions to DQN, with quantile regression as the distributional one.
algos: [dqn]
settings:
  double_q: true
  dueling: true
  prioritized_replay: true
  prioritized_replay_alpha: 0.5
  n_steps: 3
  n_quantiles: 25
  noisy: true
  # The noisy layers do all the exploring.
  exploration_initial_eps: 0.0
  exploration_final_eps: 0.0
