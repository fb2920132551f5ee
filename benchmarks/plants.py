"""Envs in their own units, as an engineer would write them, each with a hand-written controller.

A controller is a function of an observation and of a few gains. ``python benchmarks/plants.py [ENV ...]`` searches for
the gains anew, on starts that no score is reported for, so that the learners are compared with the rule at its best.
"""

import functools
import math
import sys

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
        self.stock = self.np_random.integers(1, 6, len(self.DEMAND)) * self.DEMAND
        self.coming, self.day = np.zeros(len(self.DEMAND)), 0
        return self._observe(), {}

    def step(self, action):
        return self._order((action // 16, action // 4 % 4, action % 4))

    def _order(self, lots):
        order = self.LOTS[range(len(lots)), lots]
        demand = self.np_random.poisson(self.DEMAND * self.WEEK[self.day % 7])
        sold = np.minimum(self.stock, demand)
        self.stock = np.minimum(self.stock - sold + self.coming, self.SHELF)
        self.coming, self.day = order, self.day + 1
        costs = self.GOODWILL @ (demand - sold) + self.STORAGE @ self.stock + self.FEE * order.any()
        return self._observe(), float(self.MARGIN @ sold - costs), False, self.day == self.DAYS, {}

    def _observe(self):
        return np.array([*self.stock, *self.coming, self.day % 7], np.float32)


def reorder_points(observation, gains=(101, 70.5, 29.7, 3, 3, 3)):
    """Order a fixed lot of each product whose stock, with what is on its way, is below its reorder point."""
    points, lots = gains[:3], np.clip(np.round(gains[3:]), 1, 3).astype(int)
    low = observation[:3] + observation[3:6] < points
    return int((low * lots) @ (16, 4, 1))


class StockByProduct(Stock):
    """The same shop, with a decision for each product."""

    action_space = spaces.MultiDiscrete([4, 4, 4])

    def step(self, action):
        return self._order(action)


def reorder_each(observation, gains=(101, 70.5, 29.7, 3, 3, 3)):
    """``reorder_points``, as a lot for each product."""
    count = len(gains) // 2
    low = observation[:count] + observation[count : 2 * count] < gains[:count]
    return low * np.clip(np.round(gains[count:]), 1, 3 if count == 3 else 4).astype(int)


class Warehouse(StockByProduct):
    """Ten products with five lot sizes each, which makes nearly ten million actions."""

    DEMAND = np.array([30.0, 27, 24, 21, 18, 15, 12, 10, 8, 6])
    LOTS = np.outer(DEMAND, [0, 1, 2, 3, 5]).astype(int)
    MARGIN = np.array([5.0, 5, 6, 7, 8, 9, 11, 13, 15, 18])
    GOODWILL, STORAGE = 0.4 * MARGIN, MARGIN / 32

    observation_space = spaces.Box(0, np.float32([500] * 10 + [150] * 10 + [6]))
    action_space = spaces.MultiDiscrete([5] * 10)


def reorder_ten(observation, gains=(128, 118, 110, 91.5, 80.3, 68.5, 56.1, 46.8, 39.1, 30.6, *[1] * 10)):
    return reorder_each(observation, gains)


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
    # Conductances in W/K: from the room to the outside, and from the floor to the room.
    WALLS, SURFACE = 200.0, 900.0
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


class Reactor(gym.Env):
    """A tank is held at a set point that changes now and then, for 200 minutes. The reward is in euros.

    The mode picks what flows through the jacket: cooling water, cheap warm water, or dear steam. The valve says how
    much, in percent. Both act five minutes late. The feed's temperature drifts unseen, and the sensor is noisy.
    """

    POWER = np.array([-60.0, 45.0, 150.0])  # Kilowatts at a full valve, by mode.
    PRICE = np.array([0.02, 0.03, 0.15])  # Euros a kWh.
    CAPACITY, FEED_FLOW = 4000.0, 2.0  # In kJ/K, and in kW/K.
    OFF_SPEC, NOISE = 0.02, 0.2  # Euros for each K² and minute; the sensor's deviation in K.
    DEAD_TIME, MINUTES = 5, 200

    # The measured temperature and the set point, in °C.
    observation_space = spaces.Box(0, 150, (2,))
    action_space = spaces.Dict(valve=spaces.Box(0, 100, (1,)), mode=spaces.Discrete(3))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.feed, self.set_point = self.np_random.uniform((35, 45), (45, 65))
        self.temperature, self.minute = self.set_point + self.np_random.uniform(-5, 5), 0
        self.pipe = [0.0] * self.DEAD_TIME  # The kilowatts on their way.
        return self._observe(), {}

    def step(self, action):
        power = self.POWER[action["mode"]] * float(action["valve"][0]) / 100
        self.pipe.append(power)
        self.temperature += (
            60 * (self.pipe.pop(0) - self.FEED_FLOW * (self.temperature - self.feed)) / self.CAPACITY
        )
        cost = (
            self.PRICE[action["mode"]] * abs(power) / 60
            + self.OFF_SPEC * (self.temperature - self.set_point) ** 2
        )
        self.feed += self.np_random.normal(0.01 * (40 - self.feed), 0.4)
        if self.np_random.random() < 1 / 50:
            self.set_point = self.np_random.uniform(45, 65)
        self.minute += 1
        return self._observe(), -float(cost), False, self.minute == self.MINUTES, {}

    def _observe(self):
        return np.float32([self.temperature + self.np_random.normal(0, self.NOISE), self.set_point])


class ReactorPid:
    """A PID for the power, with feedforward, a filtered derivative and no wind-up. The cheapest mode delivers it."""

    GAINS = (10.2, 0, 30.5, 0.969, 2, 93.8)

    def __init__(self, gains=GAINS):
        self.gains, self.integral, self.smoothed = gains, 0.0, None

    def __call__(self, observation):
        proportional, integral, derivative, smoothing, feedforward, steam_above = self.gains
        measured, set_point = observation
        change = 0.0 if self.smoothed is None else min(abs(smoothing), 1) * (measured - self.smoothed)
        self.smoothed = measured if self.smoothed is None else self.smoothed + change
        error = set_point - measured
        power = feedforward * (set_point - 40) + proportional * error + self.integral - derivative * change
        mode = 0 if power < 0 else 1 if power < steam_above else 2
        if Reactor.POWER[0] < power < Reactor.POWER[2]:
            self.integral += integral * error
        return {"valve": np.float32([min(100 * power / Reactor.POWER[mode], 100)]), "mode": mode}


class Boiler(gym.Env):
    """A tank supplies hot water at 55 to 70 °C for 200 steps of a quarter of an hour. The reward is in euros.

    The mode picks a heat pump, a gas burner or an electric element, and the valve says how much of it, in percent.
    Both act five steps late. The heat pump loses power as the tank gets hotter. The demand drifts unseen, the sensor
    is noisy, and the price of electricity has two peaks a day.
    """

    CAPACITY, GAS = 15.0, 0.09  # In kWh/K, and in euros for a kWh of heat.
    OFF_SPEC, NOISE = 0.2, 0.3  # Euros for each K² and step; the sensor's deviation in K.
    DEAD_TIME, STEPS = 5, 200

    # The measured temperature in °C, and the price in euros a kWh.
    observation_space = spaces.Box(np.float32([0, 0]), np.float32([150, 1]))
    action_space = spaces.Dict(valve=spaces.Box(0, 100, (1,)), mode=spaces.Discrete(3))

    @classmethod
    def offers(cls, temperature, price):
        """By mode: the kilowatts at a full valve, and the euros for a kWh of heat."""
        gain = min(max(3 - 0.06 * (temperature - 55), 1), 4)  # The heat pump's, in heat over electricity.
        return (20 * gain, 80, 120), (price / gain, cls.GAS, price)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.temperature, self.demand, self.phase = self.np_random.uniform((58, 30, 0), (66, 50, 48))
        self.pipe, self.count = [40.0] * self.DEAD_TIME, 0  # The kilowatts on their way.
        return self._observe(), {}

    def step(self, action):
        power, cost = (each[action["mode"]] for each in self.offers(self.temperature, self._price()))
        self.pipe.append(power * float(action["valve"][0]) / 100)
        self.temperature += (
            (self.pipe.pop(0) - self.demand * (self.temperature - 10) / 50) / 4 / self.CAPACITY
        )
        self.demand += self.np_random.normal(0.05 * (40 - self.demand), 3)
        self.count += 1
        miss = max(55 - self.temperature, self.temperature - 70, 0)
        cost = cost * self.pipe[-1] / 4 + self.OFF_SPEC * miss**2
        return self._observe(), -float(cost), False, self.count == self.STEPS, {}

    def _price(self):
        return 0.25 + 0.2 * math.sin(2 * math.pi * (self.count + self.phase) / 48)

    def _observe(self):
        return np.float32([self.temperature + self.np_random.normal(0, self.NOISE), self._price()])


class BoilerPid:
    """A PID for the power, whose set point falls as the price rises. It uses the cheapest mode that will do."""

    GAINS = (4.21, 0.285, 15.2, 0.569, 40.9, 59.5, 24.3, 2.51)

    def __init__(self, gains=GAINS):
        self.gains, self.integral, self.smoothed = gains, 0.0, None

    def __call__(self, observation):
        proportional, integral, derivative, smoothing, feedforward, set_point, by_price, slack = self.gains
        measured, price = observation
        change = 0.0 if self.smoothed is None else min(abs(smoothing), 1) * (measured - self.smoothed)
        self.smoothed = measured if self.smoothed is None else self.smoothed + change
        error = set_point - by_price * (price - 0.25) - measured
        power = feedforward + proportional * error + self.integral - derivative * change
        most, costs = Boiler.offers(measured, price)
        mode = min(range(3), key=lambda mode: (slack * most[mode] < power, costs[mode]))
        if 0 < power < most[mode]:
            self.integral += integral * error
        return {"valve": np.float32([min(max(100 * power / most[mode], 0), 100)]), "mode": mode}


# A controller with a memory is a class, and each episode gets an object of its own.
CONTROLLERS = {
    Stock: reorder_points,
    StockByProduct: reorder_each,
    Warehouse: reorder_ten,
    Dispatcher: earliest_finish,
    Heating: heating_curve,
    Reactor: ReactorPid,
    Boiler: BoilerPid,
}


def default_gains(controller):
    return controller.GAINS if isinstance(controller, type) else controller.__defaults__[0]


def controller_return(env, controller, seeds, gains=None):
    """The mean return over one episode from each seed."""
    total, gains = 0.0, default_gains(controller) if gains is None else gains
    for seed in seeds:
        act = (
            controller(gains) if isinstance(controller, type) else functools.partial(controller, gains=gains)
        )
        (observation, _), over = env.reset(seed=seed), False
        while not over:
            observation, reward, _, over, _ = env.step(act(observation))
            total += reward
    return total / len(seeds)


def search(kind, controller):
    """Change one gain at a time, in ever smaller steps, for as long as the return rises."""

    def score(gains):
        return controller_return(kind(), controller, range(40 if kind in (Reactor, Boiler) else 10), gains)

    gains = np.array(default_gains(controller), float)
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
        if sys.argv[1:] and kind.__name__ not in sys.argv[1:]:
            continue
        gains, best = search(kind, controller)
        print(f"{controller.__name__}: gains {[float(f'{each:.3g}') for each in gains]} return {best:.6g}")
