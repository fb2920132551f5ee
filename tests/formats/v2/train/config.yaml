algo: td3
env: Pendulum-v1
preset: [none]
steps: 41
n_envs: 1
actors: 0
env_kwargs: {max_episode_steps: 15}
normalize: true
prefill: null
pretrain_epochs: 0
log: null
eval_freq: 20
eval_episodes: 1
eval_env_kwargs: null
eval_max_steps: 10000
eval_video: false
checkpoint_freq: 10000
strict_resume: false
learning_starts: 8
train_freq: 1
gradient_steps: 1
schedule_timesteps: null
use_sde: false
sde_sample_freq: -1
use_sde_at_warmup: false
sde_support: false
start_from: null
buffer_size: 32
batch_size: 4
gamma: 0.99
n_steps: 1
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
history: 1
convolve_float_images: true
scale_observations: false
scale_rewards: false
device: auto
precision: float32
jit_compile: false
run_eagerly: false
verbose: 0
full_tensorboard_log: false
stats_window_size: 100
support_multi_env: true
learning_rate: {start: 0.01}
tau: 0.005
target_clip: null
max_grad_norm: null
gradient_clip_value: null
allow_offline: false
seed: 0
action_noise: 0.2
varied_action_noise: false
random_exploration: 0.0
actor_learning_rate: null
softq_learning_rate: null
actor_weight_decay: null
critic_weight_decay: null
action_l2: 0.0
policy_opt_noise: 0.0
policy_delay: 2
target_policy_noise: 0.2
target_noise_clip: 0.5
target_update_interval: null
use_actor_target: false
online_next_action: false
actor_uses_min_q: false
bc_loss: 0.0
given:
  eval_episodes: 1
  env_kwargs: {max_episode_steps: 15}
  buffer_size: 32
  batch_size: 4
  learning_starts: 8
  jit_compile: false
  policy_kwargs:
    net_arch: [4]
  eval_freq: 20
  normalize: true
  action_noise: 0.2
  learning_rate: {start: 0.01}
  steps: 41
  preset: [none]
versions: {format: 2, tf2rl_offpolicy: 0.1.0, python: 3.11.7, tensorflow: 2.22.1,
  keras: 3.16.0, gymnasium: 1.4.0, numpy: 2.4.6}
