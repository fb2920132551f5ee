import json

import numpy as np
import pytest
from counting_envs import through_a_file

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._noise import NoisePerEnv, NormalActionNoise, OrnsteinUhlenbeckActionNoise


def per_env(noise, size=2):
    return NoisePerEnv(noise, size, np.random.default_rng(0))


def shocks(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def test_normal_noise_has_its_mean_and_sigma():
    assert np.allclose(
        per_env(NormalActionNoise([1, -1], [0.5, 2])).draw(3), [1, -1] + shocks(3, 2) * [0.5, 2]
    )


def test_one_sigma_gives_independent_components_and_envs():
    assert np.allclose(per_env(NormalActionNoise(0, 0.1)).draw(3), 0.1 * shocks(3, 2))


def test_drifting_noise_decays_towards_its_mean_and_resets():
    noise = OrnsteinUhlenbeckActionNoise([0], [0], initial_noise=[1])
    first = noise()
    assert first == pytest.approx([0.9985])
    first *= 100
    assert noise() == pytest.approx([0.9985**2])
    noise.reset()
    assert noise() == pytest.approx([0.9985])


def test_drifting_noise_scales_its_shocks_by_the_root_of_dt():
    drawn = per_env(OrnsteinUhlenbeckActionNoise(1, 2, theta=0.5, dt=0.04)).draw(1)
    assert np.allclose(drawn, 0.02 + 0.4 * shocks(1, 2))


def test_an_env_resets_only_its_own_process_whatever_the_shape_of_its_actions():
    noise = per_env(OrnsteinUhlenbeckActionNoise(np.zeros((2, 2)), 0, initial_noise=np.ones((2, 2))), 4)
    noise.draw(2)
    noise.reset(1)
    assert np.allclose(noise.draw(2), [[0.9985**2] * 4, [0.9985] * 4])
    assert noise.source.get_state()["value"].tolist() == [[1, 1], [1, 1]]


def test_restored_noise_carries_on():
    source = OrnsteinUhlenbeckActionNoise([0, 1], 0.3, 0.2, 0.1, [1, 2])
    rebuilt = OrnsteinUhlenbeckActionNoise(**json.loads(json.dumps(source.get_config())))
    one, other = per_env(source), per_env(rebuilt)
    one.draw(3)
    other._rng.standard_normal(6)
    other.set_state(through_a_file(one.get_state()))
    assert np.array_equal(one.draw(3), other.draw(3))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: NormalActionNoise(0, -1), "sigma >= 0"),
        (lambda: NormalActionNoise([0, 0], [1, 1, 1]), "one shape"),
        (lambda: NormalActionNoise("zero", 1), "finite"),
        (lambda: NormalActionNoise(None, 1), "finite"),
        (lambda: OrnsteinUhlenbeckActionNoise(0, 1, dt=0), "dt must be"),
        (lambda: OrnsteinUhlenbeckActionNoise([0, 0], 1, initial_noise=[1, 2, 3]), "initial_noise"),
        (lambda: per_env(NormalActionNoise([0, 0, 0], 1)), "3 components, but an action has 2"),
    ],
)
def test_bad_noise_is_refused(make, message):
    with pytest.raises(UsageError, match=message):
        make()
