"""After any sequence of public calls, what is saved loads, and the model, its file and its export act alike."""

import io

import gymnasium as gym
import keras
import numpy as np
import pytest
from model_tasks import DISCRETE, Cue, assert_same, one_of_each

import tf2rl_offpolicy as rl

RAW = np.linspace(-1, 1, 9, dtype=np.float32)[:, None]
SETTINGS = {
    "learning_rate": [1e-4, 1e-2],
    "gamma": [0.5, 0.9],
    "batch_size": [4, 8],
    "learning_starts": [0, 5],
}


def encoder(shape):
    return keras.Sequential([keras.Input(shape), keras.layers.Dense(4), keras.layers.BatchNormalization()])


class Script:
    """Each method without an underscore is one thing that a user may do."""

    def __init__(self, name, wrapper, options, rng, folder):
        self._name, self._wrapper, self._rng, self._folder = name, wrapper, rng, folder
        self.model = one_of_each(name, self._env(first=True), **options)

    def _pick(self, options):
        return options[self._rng.integers(len(options))]

    def _env(self, first=False):
        def make():
            env = Cue(discrete=self._name in DISCRETE, length=3)
            return gym.wrappers.NormalizeObservation(env) if self._wrapper == "gymnasium" else env

        env = rl.make_vec_env(make, 1 if first else self._pick([1, 2]))
        return rl.VecNormalize(env) if self._wrapper == "ours" and (first or self._pick([0, 1])) else env

    def _networks(self):
        return [self.model.q_net] if isinstance(self.model, rl.DQN) else [self.model.actor, self.model.critic]

    def _file(self, **options):
        self.model.save(file := io.BytesIO(), **options)
        return file

    def learn(self):
        frozen = [
            (each, each.numpy())
            for net in self._networks()
            for each in net.weights
            if "moving" not in each.name
        ]
        frozen = [
            (weight, value) for weight, value in frozen if not weight.trainable and weight.name != "steps"
        ]
        self.model.learn(14, reset_num_timesteps=self._pick([True, False]))
        for weight, value in frozen:
            np.testing.assert_array_equal(weight.numpy(), value)

    def set_attribute(self):
        name = self._pick(list(SETTINGS))
        setattr(self.model, name, self._pick(SETTINGS[name]))

    def freeze_or_thaw(self):
        layer = self._pick([each for each in self._pick(self._networks()).layers if each.weights][:-1])
        layer.trainable = not layer.trainable

    def set_env(self):
        before = self.model.act(RAW, stochastic=False)
        self.model.set_env(self._env())
        np.testing.assert_allclose(self.model.act(RAW, stochastic=False), before, atol=1e-4)

    def prefill(self):
        flags = dict.fromkeys(("terminated", "truncated"), np.zeros(9, bool))
        actions = np.ones((9, *self.model.action_space.shape), int)
        self.model.prefill(
            {"observation": RAW, "next_observation": -RAW, "action": actions, "reward": RAW[:, 0], **flags}
        )

    def save_and_load(self):
        self.model = type(self.model).load(
            self._file(include=self._pick([[], ["replay_buffer"]])), self._env()
        )

    def _check(self):
        model, expected = self.model, self.model.act(RAW, stochastic=False)
        loaded = type(model).load(self._file())
        assert_same(loaded.get_parameters(), model.get_parameters())
        assert [getattr(loaded, name) for name in SETTINGS] == [getattr(model, name) for name in SETTINGS]
        assert [each.trainable for each in loaded.get_parameter_list()] == [
            each.trainable for each in model.get_parameter_list()
        ]
        exported = rl.ExportedPolicy.load(model.export(self._folder))
        for policy in (loaded.act, rl.ActWrapper.load(self._file()), exported):
            np.testing.assert_allclose(policy.predict(RAW, deterministic=True)[0], expected, atol=1e-4)


CASES = [
    ("DQN", "ours", {"policy_kwargs": {"encoder": encoder}, "prioritized_replay": True}),
    ("DDPG", "gymnasium", {"policy_kwargs": {"encoder": encoder, "share_features_extractor": True}}),
    ("SAC", None, {"scale_observations": True, "scale_rewards": True}),
]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(len(CASES)))
def test_any_sequence_of_calls(seed, tmp_path):
    rng = np.random.default_rng(seed)
    script = Script(*CASES[seed % len(CASES)], rng, tmp_path)
    calls = [name for name in vars(Script) if not name.startswith("_")]
    for name in rng.permutation([*calls, "learn", *rng.choice(calls, 2)]):
        print(name)  # So that a failure shows its sequence.
        getattr(script, name)()
        script._check()
