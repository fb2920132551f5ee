"""Three envs in their own units, as an engineer would write them, each with a hand-written controller.

A controller is a function of an observation and of a few gains. ``python benchmarks/plants.py`` searches for the gains
anew, on starts that no score is reported for, so that the learners are compared with the rule at its best.
"""

import math

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Stock(gym.Env):
    """A shop orders three products each day, for 500 days. The reward is the day's profit in euros.

    An action is one of four lot sizes for each product. Goods arrive after two nights, and each day with an order
    costs one delivery fee. Demand is random and peaks at the weekend. A missed sale is lost, and costs goodwill.
    """

    LOTS = np.array([[0, 40, 80, 160], [0, 25, 50, 100], [0, 10, 20, 40]])
    DEMAND = np.array([30.0, 18.0, 8.0])  # Units a day, on average.
    WEEK = np.array([0.7, 0.7, 0.8, 0.9, 1.3, 1.7, 0.9])
    MARGIN = np.array([5.0, 8.0, 15.0])  # Euros for each unit sold.
    GOODWILL = np.array([2.0, 4.0, 6.0])  # Euros for each unit missed.
    STORAGE = np.array([0.15, 0.25, 0.5])  # Euros for each unit and night.
    FEE, SHELF, DAYS = 90.0, 500, 500

    # The stock of each product, the units on their way, and the day of the week.
    observation_space = spaces.Box(0, np.float32([500] * 3 + [160] * 3 + [6]))
    action_space = spaces.Discrete(64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock = self.np_random.integers(1, 6, 3) * self.DEMAND
        self.coming, self.day = np.zeros(3), 0
        return self._observe(), {}

    def step(self, action):
        order = self.LOTS[(0, 1, 2), (action // 16, action // 4 % 4, action % 4)]
        demand = self.np_random.poisson(self.DEMAND * self.WEEK[self.day % 7])
        sold = np.minimum(self.stock, demand)
        self.stock = np.minimum(self.stock - sold + self.coming, self.SHELF)
        self.coming, self.day = order, self.day + 1
        costs = self.GOODWILL @ (demand - sold) + self.STORAGE @ self.stock + self.FEE * (action > 0)
        return self._observe(), float(self.MARGIN @ sold - costs), False, self.day == self.DAYS, {}

    def _observe(self):
        return np.array([*self.stock, *self.coming, self.day % 7], np.float32)


def reorder_points(observation, gains=(101, 70.5, 29.7, 3, 3, 3)):
    """Order a fixed lot of each product whose stock, with what is on its way, is below its reorder point."""
    points, lots = gains[:3], np.clip(np.round(gains[3:]), 1, 3).astype(int)
    low = observation[:3] + observation[3:6] < points
    return int((low * lots) @ (16, 4, 1))


class Dispatcher(gym.Env):
    """A dispatcher sends each of 400 jobs to one of three servers, or turns it away. The reward is in dollars.

    A job pays a few tenths of a cent, less a penalty for each millisecond until it is done, and less the server's
    price for the work. The fastest server is the dearest. Traffic switches at random between a calm and a rush.
    """

    SPEED = np.array([4.0, 2.0, 1.0])  # Megabytes a second.
    PRICE = np.array([0.0012, 0.0006, 0.0002])  # Dollars a megabyte.
    PENALTY = 1.5e-6  # Dollars a millisecond.
    RATES = (3.0, 9.0)  # Jobs a second, in a calm and in a rush.
    JOBS = 400

    # Each server's backlog in ms; the job's size in bytes and its pay in dollars; the traffic in jobs a second.
    observation_space = spaces.Box(0, np.float32([2e4, 2e4, 2e4, 2e6, 0.01, 10]))
    action_space = spaces.Discrete(4)  # The last one turns the job away.

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.backlog, self.rush, self.jobs = np.zeros(3), False, 0
        return self._next_job(), {}

    def step(self, action):
        reward = 0.0
        if action < 3:
            megabytes = self.size / 1e6
            self.backlog[action] = min(self.backlog[action] + 1000 * megabytes / self.SPEED[action], 2e4)
            reward = self.pay - self.PENALTY * self.backlog[action] - self.PRICE[action] * megabytes
        gap = self.np_random.exponential(1000 / self.RATES[self.rush])
        self.backlog = np.maximum(self.backlog - gap, 0)
        self.rush ^= bool(self.np_random.random() < 0.02)
        self.jobs += 1
        return self._next_job(), float(reward), False, self.jobs == self.JOBS, {}

    def _next_job(self):
        self.size, self.pay = self.np_random.uniform((2e5, 0.002), (2e6, 0.006))
        return np.array([*self.backlog, self.size, self.pay, self.RATES[self.rush]], np.float32)


def earliest_finish(observation, gains=(938, 0.00206)):
    """Send the job where it is done first, unless it would take too long or pays too little for its size."""
    longest, least_pay = gains  # Milliseconds, and dollars a megabyte.
    megabytes, pay = observation[3] / 1e6, observation[4]
    finish = observation[:3] + 1000 * megabytes / Dispatcher.SPEED
    return int(finish.argmin()) if finish.min() < longest and pay > least_pay * megabytes else 3


class Heating(gym.Env):
    """A heat pump warms a house through its floor, for two days in quarter hours. The reward is in euros.

    The action is the electric power in watts. Electricity is dear in the morning and the evening, and every kelvin
    away from 21 °C has a price too. The floor stores heat, so the room answers slowly.
    """

    ROOM, FLOOR = 6e6, 1.5e7  # Heat capacities in J/K.
    WALLS, SURFACE = (
        200.0,
        900.0,
    )  # Conductances in W/K: from the room to the outside, and from the floor to the room.
    COMFORT, DISCOMFORT = 294.15, 0.03  # The set point in K, and euros for each K² and step.
    SECONDS, STEPS = 900.0, 192

    # The temperatures of the room, the floor and the outside in K; the hour; the price in euros a kWh.
    observation_space = spaces.Box(np.float32([250, 250, 250, 0, 0]), np.float32([340, 340, 340, 24, 1]))
    action_space = spaces.Box(0, 3000, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.room, self.floor, self.climate = self.np_random.uniform((292, 295, 270), (296, 300, 283))
        self.first_hour, self.steps = self.np_random.integers(24), 0
        return self._observe(), {}

    def step(self, action):
        watts, outside = float(action[0]), self._outside()
        efficiency = 3.2 + 0.07 * (outside - self.floor + 22)
        rising = self.SURFACE * (self.floor - self.room)
        self.floor += self.SECONDS * (efficiency * watts - rising) / self.FLOOR
        self.room += self.SECONDS * (rising - self.WALLS * (self.room - outside)) / self.ROOM
        cost = (
            self._price() * watts * self.SECONDS / 3.6e6 + self.DISCOMFORT * (self.room - self.COMFORT) ** 2
        )
        self.climate += self.np_random.normal(0, 0.1)
        self.steps += 1
        return self._observe(), -float(cost), False, self.steps == self.STEPS, {}

    def _hour(self):
        return (self.first_hour + self.steps / 4) % 24

    def _outside(self):
        return self.climate + 4 * math.cos(2 * math.pi * (self._hour() - 15) / 24)

    def _price(self):
        return 0.45 if 7 <= self._hour() < 10 or 17 <= self._hour() < 21 else 0.2

    def _observe(self):
        return np.array([self.room, self.floor, self._outside(), self._hour(), self._price()], np.float32)


def heating_curve(observation, gains=(60, 5090, -62.5, -800)):
    """More power the colder it is outside, corrected by the room's error and by the heat that the floor holds."""
    room, floor, outside = observation[:3]
    slope, proportional, damping, offset = gains
    watts = offset + slope * (Heating.COMFORT - outside) + proportional * (Heating.COMFORT - room)
    return np.float32([min(max(watts - damping * (floor - room - 4), 0), 3000)])


CONTROLLERS = {Stock: reorder_points, Dispatcher: earliest_finish, Heating: heating_curve}


def controller_return(env, controller, seeds):
    """The mean return over one episode from each seed."""
    total = 0.0
    for seed in seeds:
        (observation, _), over = env.reset(seed=seed), False
        while not over:
            observation, reward, _, over, _ = env.step(controller(observation))
            total += reward
    return total / len(seeds)


def search(kind, controller):
    """Change one gain at a time, in ever smaller steps, for as long as the return rises."""

    def score(gains):
        return controller_return(kind(), lambda observation: controller(observation, gains), range(10))

    gains = np.array(controller.__defaults__[0], float)
    best, steps = score(gains), np.where(gains, abs(gains) / 2, 100)
    for _ in range(5):
        improved = True
        while improved:
            improved = False
            for change in (*np.diag(steps), *np.diag(-steps)):
                if (found := score(gains + change)) > best:
                    best, gains, improved = found, gains + change, True
        steps /= 2
    return gains, best


if __name__ == "__main__":
    for kind, controller in CONTROLLERS.items():
        gains, best = search(kind, controller)
        print(f"{controller.__name__}: gains {[float(f'{each:.3g}') for each in gains]} return {best:.6g}")
