"""Logs and policies whose true values are known, for estimates.py.

A case has a ``log`` and named ``policies``. ``act`` is a function from a batch of observations to a batch of actions.
``covered(act)`` is the share of the logged states in which the logging policy might well have done the same: with a
fifth of a uniform policy's chance, or within two standard deviations of its noise.
"""

import functools
import importlib.util
from pathlib import Path

import logs
import numpy as np
import plants
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate
from logs import FLAT_CURVE, HASTY, LOW_STOCK, by_id, lander_rule, pendulum_rule, with_gains
from results import FIRST_EVALUATION_SEED

LOG_SEED = 3  # The thresholds were fixed before any log of this seed was made.
RARE = 0.2  # Times a uniform policy's chance.


class Simulated:
    """True values are means over the same 400 starts. ``players`` wrote the log, as in ``logs.record``."""

    STARTS = 400

    def __init__(self, make, players, steps, gamma, policies):
        self.make, self.players, self.steps, self.gamma, self.policies = make, players, steps, gamma, policies
        env, self._intentions = make(), []
        self.observation_space, self.action_space = env.observation_space, env.action_space

    @functools.cached_property
    def log(self):
        return logs.record(self.make, self.players, self.steps, seed=LOG_SEED, intentions=self._intentions)

    def _stacked(self, actions):
        return concatenate(self.action_space, actions, create_empty_array(self.action_space, len(actions)))

    def _rows(self, actions):
        return list(iterate(batch_space(self.action_space), actions))

    def policy(self, name):
        return lambda observations: self._stacked([self.policies[name](each) for each in observations])

    def _played(self, choose):
        """``choose`` gives a list with an action for each row. The rewards that are left out weigh a thousandth."""
        envs = [self.make() for _ in range(self.STARTS)]
        seen = np.stack([env.reset(seed=FIRST_EVALUATION_SEED + i)[0] for i, env in enumerate(envs)])
        total, weight, playing = 0.0, 1.0, set(range(len(envs)))
        while playing and weight > 1e-3:
            actions = choose(seen)
            for i in sorted(playing):
                seen[i], reward, terminated, truncated, _ = envs[i].step(actions[i])
                total += weight * float(reward)
                if terminated or truncated:
                    playing.remove(i)
            weight *= self.gamma
        return total / len(envs)

    def value(self, act):
        return self._played(lambda seen: self._rows(act(seen)))

    @functools.cached_property
    def logged_value(self):
        rng, turns = np.random.default_rng(2), (self.players * self.STARTS)[: self.STARTS]
        players = [(logs.fresh(controller), amount) for controller, amount in turns]
        return self._played(
            lambda seen: [
                logs.exploring(self.action_space, controller(each), amount, rng)
                for (controller, amount), each in zip(players, seen, strict=True)
            ]
        )

    def covered(self, act):
        actions = self._rows(act(self.log["observation"][::20]))
        pairs = zip(actions, self._intentions[::20], strict=True)
        return float(np.mean([is_likely(self.action_space, action, *meant) for action, meant in pairs]))


def is_likely(space, action, intended, amount):
    if isinstance(space, spaces.Dict):
        return all(is_likely(part, action[key], intended[key], amount) for key, part in space.items())
    if isinstance(space, spaces.Discrete):
        return action == intended or amount >= RARE
    return (abs(action - intended) <= (amount + 0.01) * (space.high - space.low)).all()


class Tabular:
    """True values are exact, with γ = 1. ``logging(case)`` gives the policy that writes the log.

    ``tables()`` gives the chances and the rewards [state, action, next state], the chances of the first states, which
    states are final, and a practitioner's policy [state, action].
    """

    gamma = 1.0
    policies = ("optimal", "worst", "usual", "best-of-usual", "worst-of-usual")

    def __init__(self, tables, logging, episodes):
        self._tables, self._logging, self._episodes = tables, logging, episodes

    def __getattr__(self, name):
        """The tables are read on first use."""
        self.chances, self.rewards, self.first, self.is_final, self.practice = self._tables()
        self.observation_space, self.action_space = map(spaces.Discrete, self.practice.shape)
        self.mean_rewards = (self.chances * self.rewards).sum(2) * ~self.is_final[:, None]
        self.behaviour = self._logging(self)
        return object.__getattribute__(self, name)

    @functools.cached_property
    def log(self):
        rng, rows = np.random.default_rng(LOG_SEED), []
        actions, following, first = (each.cumsum(-1) for each in (self.behaviour, self.chances, self.first))

        def draw(sums):
            return int(np.searchsorted(sums, rng.random() * sums[-1], "right"))

        for _ in range(self._episodes):
            state = draw(first)
            while not self.is_final[state]:
                after = draw(following[state, action := draw(actions[state])])
                chance, reward = self.behaviour[state, action], self.rewards[state, action, after]
                rows.append((state, action, reward, after, self.is_final[after], False, chance))
                state = after
        names = "observation action reward next_observation terminated truncated action_probability".split()  # noqa: SIM905
        return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))

    def _values(self, table):
        moves = np.einsum("sa,sat->st", table, self.chances) * ~self.is_final[:, None]
        return np.linalg.solve(np.eye(len(moves)) - moves, (table * self.mean_rewards).sum(1))

    def one_hot(self, actions):
        return np.eye(self.action_space.n)[actions]

    def extreme(self, sign, allowed=True):
        """The best policy, or with the sign −1 the worst, among the ``allowed`` actions."""
        actions = self.practice.argmax(1)
        for _ in range(10):
            q_values = self.mean_rewards + self.chances @ self._values(self.one_hot(actions))
            actions = np.where(allowed, sign * q_values, -np.inf).argmax(1)
        return actions

    def policy(self, name):
        usual = self.practice >= np.minimum(0.1, self.practice.max(1, keepdims=True))
        if name == "usual":
            return self.practice.argmax(1).take
        return self.extreme(
            -1 if name.startswith("worst") else 1, usual if name.endswith("usual") else True
        ).take

    def value(self, act):
        return float(self.first @ self._values(self.one_hot(act(np.arange(len(self.first))))))

    @functools.cached_property
    def logged_value(self):
        return float(self.first @ self._values(self.behaviour))

    def covered(self, act):
        states = self.log["observation"]
        return float(np.mean(self.behaviour[states, act(states)] * self.action_space.n >= RARE))


@functools.cache
def icu_sepsis():
    """The tables of ICU-Sepsis and its clinicians' policy, from the package icu-sepsis."""
    folder = Path(importlib.util.find_spec("icu_sepsis").origin).parent
    with np.load(folder / "envs" / "assets" / "dynamics.npz") as file:
        chances, rewards, first, policy = (file[name] for name in ("tx_mat", "r_mat", "d_0", "expert_policy"))
    is_final = np.arange(len(first)) >= len(first) - 3  # Death, survival, and the state after both.
    return chances, rewards, first, is_final, np.where(is_final[:, None], 1 / policy.shape[1], policy)


@functools.cache
def ward(states=400, actions=12):
    """A made-up task of the same kind. A state is a degree of illness, and each action shifts it by its own amount."""
    rng, degree = np.random.default_rng(0), np.linspace(0, 1, states)
    shifts = rng.normal(0, 0.04, (states, actions))
    centre = degree[:, None] + shifts
    chances = np.exp(-0.5 * ((degree - centre[..., None]) / 0.12) ** 2) * (
        rng.random((states, actions, states)) < 0.1
    )
    chances += 1e-9
    ends = np.stack([0.08 * centre.clip(0, 1) ** 2 + 0.002, 0.2 * (1 - centre).clip(0, 1) ** 2 + 0.002], 2)
    chances = np.concatenate(
        [chances / chances.sum(2, keepdims=True) * (1 - ends.sum(2, keepdims=True)), ends], 2
    )
    chances = np.concatenate([chances, chances[:2]])
    rewards = np.zeros_like(chances)
    rewards[..., -1] = 1
    is_final = np.arange(states + 2) >= states
    return chances, rewards, ~is_final / states, is_final, rng.dirichlet([0.3] * actions, states + 2)


def practised(case):
    return case.practice


def uniform(case):
    return np.full_like(case.practice, 1 / case.practice.shape[1])


def half_optimal(case):
    return (case.practice + case.one_hot(case.extreme(1))) / 2


def always(action):
    return lambda observation: action


def shifted(controller, by, space):
    return lambda observation: np.clip(controller(observation) + by, space.low, space.high)


def without_memory(pid, factor=1.0):
    """A PID's first action, with ``factor`` times its valve."""

    def controller(observation):
        action = pid()(observation)
        return {**action, "valve": np.clip(factor * action["valve"], 0, 100)}

    return controller


def balancing(angle_weight):
    return lambda seen: int(angle_weight * seen[2] + seen[3] > 0)


def swinging(feature, sign=1):
    return lambda seen: 2 * int(sign * seen[feature] > 0)


WEAK_SWING = with_gains(pendulum_rule, 0.1, 5, 0.5)
PENDULUM = {
    "rule": pendulum_rule,
    "weak": WEAK_SWING,
    "idle": always(np.float32([0])),
    "pushing": always(np.float32([2])),
    "biased": shifted(pendulum_rule, 0.7, spaces.Box(-2, 2)),
}
DISPATCHER = {
    "rule": plants.earliest_finish,
    "hasty": HASTY,
    "choosy": with_gains(plants.earliest_finish, 400, 0.004),
    "refusing": always(3),
    "slowest": always(2),
}
REACTOR = {f"valve-{each}": without_memory(plants.ReactorPid, each) for each in (0.3, 0.7, 1, 1.5)}
FOR_TUNING = {
    "ward-practice": Tabular(ward, practised, 5000),
    "ward-uniform": Tabular(ward, uniform, 3000),
    "pendulum-noisy": Simulated(by_id("Pendulum-v1"), [(pendulum_rule, 1)], 30_000, 0.97, PENDULUM),
    "pendulum-narrow": Simulated(by_id("Pendulum-v1"), [(WEAK_SWING, 0.15)], 20_000, 0.97, PENDULUM),
    "dispatcher-mediocre": Simulated(plants.Dispatcher, [(HASTY, 0.3)], 40_000, 0.95, DISPATCHER),
    "dispatcher-rule": Simulated(plants.Dispatcher, [(plants.earliest_finish, 0)], 20_000, 0.95, DISPATCHER),
    "acrobot-mixed": Simulated(
        by_id("Acrobot-v1"),
        [(swinging(5), 0.3), (swinging(5), 0.7)],
        30_000,
        0.98,
        {"rule": swinging(5), "other-joint": swinging(4, -1), "braking": swinging(5, -1), "idle": always(1)},
    ),
    "reactor-noisy": Simulated(plants.Reactor, [(plants.ReactorPid, 0.2)], 30_000, 0.95, REACTOR),
}

STOCK = {
    "rule": plants.reorder_points,
    "low": LOW_STOCK,
    "hoarding": with_gains(plants.reorder_points, 300, 200, 100, 3, 3, 3),
    "never": always(0),
}
HEATING = {
    "rule": plants.heating_curve,
    "flat": FLAT_CURVE,
    "warmer": shifted(FLAT_CURVE, 400, plants.Heating.action_space),
    "off": always(np.float32([0])),
    "full": always(np.float32([3000])),
}
FOR_REPORT = {
    "sepsis-clinicians": Tabular(icu_sepsis, practised, 10_000),
    "sepsis-uniform": Tabular(icu_sepsis, uniform, 10_000),
    "sepsis-half-optimal": Tabular(icu_sepsis, half_optimal, 3000),
    "stock-mediocre": Simulated(plants.Stock, [(LOW_STOCK, 0.3)], 50_000, 0.95, STOCK),
    "stock-rule": Simulated(plants.Stock, [(plants.reorder_points, 0)], 20_000, 0.95, STOCK),
    "heating-mediocre": Simulated(plants.Heating, [(FLAT_CURVE, 0.5)], 50_000, 0.95, HEATING),
    "heating-careful": Simulated(plants.Heating, [(plants.heating_curve, 0.1)], 20_000, 0.95, HEATING),
    "cartpole-noisy": Simulated(
        by_id("CartPole-v1"),
        [(balancing(3), 0.8)],
        30_000,
        0.97,
        {"rule": balancing(3), "by-spin": balancing(0), "by-angle": balancing(1000), "left": always(0)},
    ),
    "lander-mediocre": Simulated(
        by_id("LunarLander-v3"),
        [(lander_rule, 0.4)],
        60_000,
        0.98,
        {"rule": lander_rule, "falling": always(0), "burning": always(2)},
    ),
    "boiler-noisy": Simulated(
        plants.Boiler,
        [(plants.BoilerPid, 0.3)],
        40_000,
        0.95,
        {f"valve-{each}": without_memory(plants.BoilerPid, each) for each in (0.3, 1, 1.5)},
    ),
}
