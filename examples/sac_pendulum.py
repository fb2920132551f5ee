"""SAC in the manner of Stable-Baselines3, with evaluation. Kill it and run it again: it resumes."""

import sys

import gymnasium as gym

from tf2rl_offpolicy import SAC, EvalCallback, evaluate_policy

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 20_000

model = SAC("MlpPolicy", "Pendulum-v1", learning_rate=1e-3, seed=0, tensorboard_log="runs")
evaluation = EvalCallback(gym.make("Pendulum-v1"), eval_freq=5_000, best_model_save_path="runs/pendulum")
model.learn(steps, evaluation, progress_bar=True, checkpoint_path="runs/pendulum/checkpoints")
model.save("runs/pendulum/model")

mean, std = evaluate_policy(SAC.load("runs/pendulum/model"), gym.make("Pendulum-v1"))
print(f"Return {mean:.0f} +/- {std:.0f}, exported to {model.export('models/pendulum')}")
