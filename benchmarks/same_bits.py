"""Checksums of the weights that short seeded runs end with, through every interface and algorithm.

A change that is to leave training as it is must leave these as they are, on one machine:

    python benchmarks/same_bits.py > before.txt
    python benchmarks/same_bits.py | diff before.txt -
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import io
import os
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import gymnasium as gym
import numpy as np

import tf2rl_offpolicy as rl
from tf2rl_offpolicy import modular
from tf2rl_offpolicy.cli._app import app

POLE, SWING, MAZE = "CartPole-v1", "Pendulum-v1", "tf2rl_offpolicy:PointMaze-v0"
TINY = {"buffer_size": 100, "batch_size": 8, "learning_starts": 20, "seed": 0, "jit_compile": False}
STEPS = 150
SCALED = {"scale_observations": True, "scale_rewards": True}
PRIORITIZED = {"prioritized_replay": True, "n_steps": 3}


def make(kind: Any, env: Any, policy: str = "MlpPolicy", network: Any = None, **settings: Any) -> Any:
    env = env() if callable(env) else env
    return kind(policy, env, policy_kwargs={"net_arch": [8], **(network or {})}, **{**TINY, **settings})


def learns(*args: Any, **settings: Any) -> Callable[[Path], Any]:
    return lambda folder: make(*args, **settings).learn(STEPS).learn(31, reset_num_timesteps=False)


def own_loop(folder: Path) -> Any:
    model, env = make(rl.DQN, POLE, schedule_timesteps=STEPS, target_update_interval=9), gym.make(POLE)
    seen, _ = env.reset(seed=0)
    for _ in range(STEPS):
        following, reward, terminated, truncated, _ = env.step(action := model.explore(seen))
        model.observe(seen, action, reward, following, terminated, truncated)
        model.update()
        seen = env.reset()[0] if terminated or truncated else following
    return model


def by_halves(folder: Path) -> Any:
    model = make(rl.SAC, SWING, **SCALED)
    for _ in range(4):
        model.collect_rollouts(model.get_env(), n_steps=15, learning_starts=20)
        model.train(3)
    return model


def from_a_log(folder: Path) -> Any:
    log = make(rl.DQN, POLE, learning_starts=999).learn(90).replay_buffer.to_arrays()
    model = make(rl.DQN, POLE, target_update_interval=9, allow_offline=True, **SCALED)
    model.prefill(log)
    model.pretrain(log, 2)
    for _ in range(20):
        model.update()
    return model.learn(40)


def with_callbacks(folder: Path) -> Any:
    evaluation = rl.EvalCallback(gym.make(POLE), n_eval_episodes=2, eval_freq=40, best_model_save_path=folder)
    make(rl.DQN, POLE, learning_rate=0.01).learn(STEPS, evaluation, keep_best=True)
    return rl.DQN.load(folder / "best_model")


def deepq(config: dict[str, Any], callback: Any = None) -> Callable[[Path], Any]:
    def run(folder: Path) -> Any:
        own = {"max_timesteps": 400, "target_network_update_freq": 30, "checkpoint_path": folder}
        learner = rl.DeepqLearner(POLE, rl.mlp([8]), {**config, **TINY, **own}, callback)
        learner.run()
        learner.train(
            *learner.replay_buffer.sample(*[8, 0.5][: 1 + learner.config["prioritized_replay"]])[:5]
        )
        return learner

    return run


def sac_learner(folder: Path) -> Any:
    config = {"max_steps": STEPS, "n_hidden_units": 8, "batch_size": 8, "replay_start_size": 20, "seed": 0}
    learner = rl.SACLearner(SWING, folder, **config, jit_compile=False, test_frequency=70, n_test_episodes=1)
    learner.learn()
    return learner


def agent(algorithm: Any, env: str, envs: int = 1, **entries: Any) -> Callable[[Path], Any]:
    def run(folder: Path) -> Any:
        modules = modular.standard_modules(env, algorithm(jit_compile=False), num_envs=envs, layers=[8])
        config = {"parent_folder": folder, "batch_size": 8, "warm_up": 20, "initial_explore": 30, "seed": 0}
        made = modular.config_to_agent(
            {**modules, **config, "replay_size": 500, "optimize_every": 3, **entries}
        )
        made.train(90)
        made.eval(1)
        made.train(60)
        made.optimize()
        made.policy(made.env.state, greedy=True)
        return made.model

    return run


def command(folder: Path) -> Any:
    settings = {**TINY, "eval_freq": 50, "eval_episodes": 2, "policy_kwargs.net_arch": [8], "n_envs": 2}
    line = ["train", "dqn", POLE, "--preset=dqn-default", f"--run-dir={folder}"]
    for steps in (100, STEPS):
        app(
            [*line, f"--steps={steps}", *(f"--set={k}={v}" for k, v in settings.items())],
            standalone_mode=False,
        )
    last, best = (rl.DQN.load(folder / name).get_parameters() for name in ("model", "best_model"))
    return {**last, **{f"best/{name}": value for name, value in best.items()}}


def several(env: str, count: int = 3) -> Callable[[], Any]:
    return lambda: rl.VecNormalize(rl.make_vec_env(env, count))


RUNS: dict[str, Callable[[Path], Any]] = {
    "dqn": learns(rl.DQN, POLE, target_update_interval=20, jit_compile=True),
    "dqn-every-step": learns(rl.DQN, POLE, train_freq=1, double_q=True, **PRIORITIZED, **SCALED),
    "dqn-rainbow": learns(rl.DQN, several(POLE), noisy=True, dueling=True, n_quantiles=5, gradient_steps=-1),
    "dqn-parameter-noise": learns(rl.DQN, POLE, param_noise=True, train_freq=(1, "episode")),
    "dqn-gymnasium-vector": learns(rl.DQN, lambda: gym.make_vec(POLE, 2), train_freq=1),
    "sac": learns(rl.SAC, SWING, jit_compile=True, **SCALED),
    "sac-v-form": learns(rl.SAC, several(SWING), value_network=True, policy_delay=2, **PRIORITIZED),
    "sac-gsde": learns(rl.SAC, several(SWING, 2), use_sde=True, sde_sample_freq=3, train_freq=7),
    "sac-yarll-v-form": learns(
        rl.SAC, SWING, conventions="yarll", value_network=True, random_exploration=0.2
    ),
    "sac-discrete": learns(rl.SAC, several(POLE, 2), random_exploration=0.2),
    "droq": learns(rl.SAC, SWING, network={"dropout_rate": 0.1, "layer_norm": True}, gradient_steps=2),
    "tqc": learns(rl.TQC, SWING, action_noise=rl.NormalActionNoise(0, 0.1)),
    "crossq": learns(rl.CrossQ, SWING),
    "td3": learns(rl.TD3, several(SWING), action_noise=rl.OrnsteinUhlenbeckActionNoise(0, 0.3), train_freq=2),
    "ddpg-hindsight": learns(rl.DDPG, MAZE, "MultiInputPolicy", replay_buffer_class=rl.HerReplayBuffer),
    "ddpg-omega": learns(
        rl.DDPG, several(MAZE, 2), "MultiInputPolicy", goal_curiosity="omega", buffer_size=400
    ),
    "own-loop": own_loop,
    "by-halves": by_halves,
    "from-a-log": from_a_log,
    "with-callbacks": with_callbacks,
    "deepq": deepq({"prioritized_replay": True, "checkpoint_freq": 100}),
    "deepq-baselines": deepq({**rl.BASELINES_CONFIG, "param_noise": True}, lambda *_: False),
    "sac-learner": sac_learner,
    "agent-td3": agent(modular.TD3, SWING, 2),
    "agent-sac": agent(modular.SAC, SWING),
    "agent-dqn": agent(modular.DQN, POLE, 2),
    "agent-hindsight": agent(modular.DDPG, MAZE, 2, her="future_4", never_done=True),
    "command": command,
}


def main() -> None:
    warnings.simplefilter("ignore")
    show = functools.partial(print, file=sys.stdout, flush=True)
    for name in sys.argv[1:] or RUNS:
        unseen = io.StringIO()
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.redirect_stdout(unseen),
            contextlib.redirect_stderr(unseen),
        ):
            result = RUNS[name](Path(folder))
        parameters = result if isinstance(result, dict) else result.get_parameters()
        digest = hashlib.sha256(b"".join(np.asarray(parameters[key]).tobytes() for key in sorted(parameters)))
        show(f"{name:24}{digest.hexdigest()[:16]}")


if __name__ == "__main__":
    main()
