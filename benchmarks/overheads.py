"""What TensorBoard costs, and what more envs gain, on the workloads with the cheapest steps.

One process is pinned to a core. Its models take turns, and each figure is a median over the rounds.
"""

import argparse
import os
import statistics
import tempfile
import time

import workloads

WORKLOADS = ("dqn", "sac-small")
ENVS = (1, 2, 4, 8, 16)


def rates(models, rounds, seconds):
    """For each model, its env steps per second in each round."""

    def train(model, steps):
        before, started = model.num_timesteps, time.perf_counter()
        model.learn(round(steps), reset_num_timesteps=False)
        return (model.num_timesteps - before) / (time.perf_counter() - started)

    for model in models:
        train(model, 2 * workloads.LEARNING_STARTS)
    turns = [(model, train(model, 300 * model.n_envs) * seconds, []) for model in models]
    for index in range(rounds):
        for model, steps, measured in turns if index % 2 else reversed(turns):
            measured.append(train(model, steps))
    return [measured for _, _, measured in turns]


def tensorboard(arguments):
    print("| Workload | Cost of `tensorboard_log` | Quartiles |\n|---|--:|--:|")
    for workload in WORKLOADS:
        with tempfile.TemporaryDirectory() as folder:
            models = [
                workloads.build(workloads.OURS, workload, tensorboard_log=log)[0] for log in (None, folder)
            ]
            plain, logging = rates(models, 3 * arguments.rounds, arguments.seconds)
        low, cost, high = statistics.quantiles(a / b - 1 for a, b in zip(plain, logging, strict=True))
        print(f"| `{workload}` | {cost:.1%} | {low:.1%} to {high:.1%} |", flush=True)


def envs(arguments):
    print(f"| Envs | {' | '.join(map(str, ENVS))} |\n|---|{'--:|' * len(ENVS)}")
    for workload in WORKLOADS:
        models = [workloads.build(workloads.OURS, workload, envs=count)[0] for count in ENVS]
        medians = map(statistics.median, rates(models, arguments.rounds, arguments.seconds))
        print(f"| `{workload}` | {' | '.join(f'{each:,.0f}' for each in medians)} |", flush=True)


def main():
    parts = {part.__name__: part for part in (tensorboard, envs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=list(parts), choices=list(parts))
    parser.add_argument(
        "--rounds", type=int, default=7, help="TensorBoard's small cost gets three times as many"
    )
    parser.add_argument("--seconds", type=float, default=0.5, help="the length of one turn")
    arguments = parser.parse_args()
    os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", CUDA_VISIBLE_DEVICES="")
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    for name in arguments.only:
        parts[name](arguments)
        print()


if __name__ == "__main__":
    main()
