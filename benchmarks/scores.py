"""Learning results: the mean greedy return over 100 episodes, for seeds 0, 1, 2, ...

Finished runs are kept in ``out/scores.jsonl`` and skipped, so the command can be stopped and started again.
"""

import argparse
import contextlib
import io
import os
import runpy
import statistics
import time
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

from results import EPISODES, FIRST_EVALUATION_SEED, OUT, Results

import tf2rl_offpolicy as rl

HERE = Path(__file__).parent


def deepq(q_func, config):
    return lambda env, seed: rl.DeepqLearner(env, q_func, {**config, "seed": seed}).run()


def model(name, steps, **settings):
    return lambda env, seed: getattr(rl, name)("MlpPolicy", env, seed=seed, **settings).learn(steps)


_DEMO = runpy.run_path(str(HERE.parent / "examples" / "demo.py"))

# The settings of the RL Baselines3 Zoo; for the V form, Stable Baselines 2's defaults with the Zoo's rate.
_DETERMINISTIC = {
    "gamma": 0.98,
    "buffer_size": 200_000,
    "learning_starts": 10_000,
    "action_noise": rl.NormalActionNoise(0, 0.1),
}
_V_FORM = {
    "value_network": True,
    "buffer_size": 50_000,
    "batch_size": 64,
    "policy_kwargs": {"net_arch": [64, 64]},
}
_SDE = {
    **{
        "use_sde": True,
        "buffer_size": 50_000,
        "batch_size": 512,
        "ent_coef": 0.1,
        "gamma": 0.9999,
        "tau": 0.01,
    },
    **{"train_freq": 32, "gradient_steps": 32, "learning_starts": 0},
    "policy_kwargs": {"log_std_init": -3.67, "net_arch": [64, 64]},
}

# Name: env, how to train, seeds, and the return that the median is to reach.
RUNS = {
    "deepq": (
        "CartPole-v1",
        deepq(rl.mlp([64, 64]), {"max_timesteps": 100_000, "prioritized_replay": True}),
        5,
        195,
    ),
    "demo": ("CartPole-v1", deepq(_DEMO["Q_FUNC"], _DEMO["CONFIG"]), 5, 475),
    "sac": ("Pendulum-v1", model("SAC", 20_000, learning_rate=1e-3), 5, -170),
    "sac-v": ("Pendulum-v1", model("SAC", 20_000, learning_rate=1e-3, **_V_FORM), 3, -170),
    "td3": ("Pendulum-v1", model("TD3", 20_000, **_DETERMINISTIC), 3, -170),
    "ddpg": ("Pendulum-v1", model("DDPG", 20_000, **_DETERMINISTIC), 3, -170),
    "sac-sde": ("MountainCarContinuous-v0", model("SAC", 50_000, **_SDE), 3, 90),
}


def score(name, seed):
    env, train, _, _ = RUNS[name]
    started = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        policy = train(env, seed)
    seconds = time.perf_counter() - started
    mean, _ = rl.evaluate_policy(policy, rl.make_vec_env(env, EPISODES, seed=FIRST_EVALUATION_SEED), EPISODES)
    return {"return": mean, "seconds": seconds}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(RUNS), help=f"default: {' '.join(RUNS)}")
    parser.add_argument("--out", type=Path, default=OUT / "scores.jsonl")
    arguments = parser.parse_args()
    results = Results(arguments.out)
    print("| Run | Env | Median | Target | By seed |\n|---|---|--:|--:|---|")
    for name in arguments.names:
        env, _, seeds, target = RUNS[name]
        returns = [results.get(name, seed, score)["return"] for seed in range(seeds)]
        each = ", ".join(f"{value:.1f}" for value in returns)
        print(f"| {name} | {env} | {statistics.median(returns):.1f} | {target} | {each} |", flush=True)


if __name__ == "__main__":
    main()
