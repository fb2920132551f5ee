algo: dqn
env: CartPole-v1
preset: [dqn-default]
steps: 45
n_envs: 1
actors: 0
env_kwargs: {max_episode_steps: 15}
normalize: false
prefill: null
pretrain_epochs: 0
eval_freq: 10000
eval_episodes: 1
eval_env_kwargs: null
eval_max_steps: 10000
eval_video: false
checkpoint_freq: 30
strict_resume: false
learning_starts: 8
train_freq: 16
gradient_steps: 8
schedule_timesteps: null
use_sde: false
sde_sample_freq: -1
use_sde_at_warmup: false
sde_support: false
buffer_size: 32
batch_size: 128
gamma: 0.99
n_steps: 5
prioritized_replay: false
prioritized_replay_alpha: 0.6
prioritized_replay_beta0: 0.4
prioritized_replay_beta_iters: null
prioritized_replay_eps: 1.0e-06
prioritized_replay_weights: batch_mean
replay_buffer_class: null
replay_buffer_kwargs: null
goal_curiosity: null
optimize_memory_usage: false
policy: MlpPolicy
policy_kwargs:
  net_arch: [4]
  layer_norm: true
history: 1
convolve_float_images: true
scale_observations: auto
scale_rewards: auto
device: auto
precision: float32
jit_compile: false
run_eagerly: false
verbose: 0
full_tensorboard_log: false
stats_window_size: 100
support_multi_env: true
learning_rate: {start: 0.002, end: 0}
tau: 1.0
target_clip: null
max_grad_norm: 10.0
gradient_clip_value: null
seed: 0
exploration_fraction: 0.1
exploration_initial_eps: 1.0
exploration_final_eps: 0.02
target_update_interval: 250
double_q: true
dueling: false
noisy: false
noisy_std: 0.5
n_quantiles: null
action_mask_key: null
param_noise: false
param_noise_filter_func: null
conventions: sb3
given:
  env_kwargs: {max_episode_steps: 15}
  buffer_size: 32
  learning_starts: 8
  jit_compile: false
  seed: 0
  policy_kwargs:
    net_arch: [4]
  checkpoint_freq: 30
  eval_episodes: 1
  steps: 45
  preset: [default]
versions: {format: 2, tf2rl_offpolicy: 0.1.0, python: 3.11.7, tensorflow: 2.22.1,
  keras: 3.16.0, gymnasium: 1.4.0, numpy: 2.4.6}
