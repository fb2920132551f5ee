"""Train CartPole with the defaults, export it, and score the export. `make demo` runs this."""

import os
import sys
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")

import gymnasium as gym
import numpy as np
import tensorflow as tf

from tf2rl_offpolicy import DeepqLearner, mlp

STEPS = 100_000


def play(export, episodes=20):
    """The mean return of the SavedModel alone, with all episodes in one batch."""
    serve = tf.saved_model.load(str(export)).signatures["serving_default"]
    envs = gym.make_vec("CartPole-v1", episodes, vectorization_mode="sync")
    observations, _ = envs.reset(seed=1000)
    returns, playing = np.zeros(episodes), np.ones(episodes, bool)
    while playing.any():
        actions = serve(observation=tf.constant(observations))["action"].numpy()
        observations, rewards, terminated, truncated, _ = envs.step(actions)
        returns += rewards * playing
        playing &= ~(terminated | truncated)
    return returns.mean()


if __name__ == "__main__":
    steps = int(sys.argv[1]) if len(sys.argv) > 1 else STEPS
    config = {"max_timesteps": steps, "seed": 0, "tensorboard_log": "runs/demo", "progress_bar": True}
    learner = DeepqLearner(gym.make("CartPole-v1"), mlp([64, 64]), {**config, "print_freq": None})
    learner.run()
    export = learner.export("models/cartpole")
    print(f"""
The export in {export} scores {play(export):.1f} of 500, over 20 episodes.

See the curves:
  {Path(sys.executable).with_name("tensorboard")} --logdir runs/demo --host 127.0.0.1
Serve it:
  docker run --rm -p 127.0.0.1:8501:8501 -e MODEL_NAME=cartpole \\
    -v "{export.parent.resolve()}:/models/cartpole" tensorflow/serving
  curl -d @{export}/assets.extra/example_request.json http://127.0.0.1:8501/v1/models/cartpole:predict""")
