"""How often `estimate_value` is right, on pairs of a policy and a log whose true values are known.

    python benchmarks/estimates.py [--tuning] [PATTERN ...]

A pair is named LOG/POLICY. Finished ones are kept in ``out/estimates.jsonl`` and skipped. The thresholds of the
verdict were fixed on the pairs of ``--tuning``, which share no task with the others.
"""

import contextlib
import io
import math
import statistics

from known_values import FOR_REPORT, FOR_TUNING
from results import command_line

import tf2rl_offpolicy as rl

FITTED, UPDATES = "iql", 5000  # Each log also judges a policy that was fitted to it.
CLEAR, RUINOUS = 0.05, 0.25  # A gain and a loss, as shares of the size of the logged policy's value.
WELL_COVERED = 0.9  # The share of the logged states in which the logging policy might have done the same.
CASES = FOR_TUNING | FOR_REPORT


def measure(pair, seed):
    name, policy_name = pair.split("/")
    case = CASES[name]
    spaces = {"observation_space": case.observation_space, "action_space": case.action_space}
    if policy_name == FITTED:
        with contextlib.redirect_stdout(io.StringIO()):
            policy = rl.IQL("MlpPolicy", None, gamma=case.gamma, seed=seed, **spaces).fit(case.log, UPDATES)
        estimate = rl.estimate_value(policy, case.log, seed=seed)

        def act(observations):
            return policy.predict(observations, deterministic=True)[0]
    else:
        act = case.policy(policy_name)
        estimate = rl.estimate_value(act, case.log, case.gamma, seed=seed, **spaces)
    truth = {"true_value": case.value(act), "true_logged": case.logged_value, "covered": case.covered(act)}
    return {**estimate.as_dict(), **truth}


def gain(row):
    return (row["true_value"] - row["true_logged"]) / abs(row["true_logged"])


def holds(row):
    return (-math.inf if row["low"] is None else row["low"]) <= row["true_value"] <= (row["high"] or math.inf)


def print_summary(rows):
    better = [row for row in rows if row["verdict"] == "better"]
    worse = [row for row in rows if row["verdict"] == "worse"]
    clear = [row for row in rows if gain(row) >= CLEAR and row["covered"] >= WELL_COVERED]
    ruinous = [row for row in rows if gain(row) <= -RUINOUS]
    finite = [row for row in rows if row["low"] is not None]
    for what, group, test in [
        ('"Better" is wrong', better, lambda row: gain(row) <= 0),
        ('"Worse" is wrong', worse, lambda row: gain(row) >= 0),
        ('A clear, well-covered improvement gets "better"', clear, better.__contains__),
        ('A ruinous policy gets "better"', ruinous, better.__contains__),
        ("The interval holds the true value", rows, holds),
        ("The same, where it has a lower end", finite, holds),
    ]:
        print(f"| {what} | {sum(map(test, group))} of {len(group)} |")
    widths = [(row["high"] - row["low"]) / 2 / abs(row["true_logged"]) for row in finite]
    print(
        f"| Half of such an interval, as a share of the logged value: median | {statistics.median(widths):.1%} |"
    )


def print_pairs(rows):
    print("| Pair | Logged | True | Estimate | Interval | Covered | Untried | Verdict |\n" + "|---" * 8 + "|")
    for row in rows:
        low = "-inf" if row["low"] is None else f"{row['low']:.4g}"
        print(
            f"| {row['name']} | {row['true_logged']:.4g} | {row['true_value']:.4g} | {row['value']:.4g} "
            f"| {low} to {row['high']:.4g}{'' if holds(row) else ', missed'} | {row['covered']:.0%} "
            f"| {row['untried']:.0%} | {row['verdict']} |"
        )


def main():
    arguments = command_line(__doc__, "estimates", flags=["--tuning"])
    cases = FOR_TUNING if arguments.tuning else FOR_REPORT
    pairs = [f"{name}/{policy}" for name, case in cases.items() for policy in (*case.policies, FITTED)]
    for pair in arguments.chosen(pairs):
        arguments.results.get(pair, 0, measure)
    rows = [row for pair in pairs if (row := arguments.results.find(pair, 0))]
    print_pairs(rows)
    print()
    print_summary(rows)


if __name__ == "__main__":
    main()
