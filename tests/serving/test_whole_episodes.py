"""Every way of serving a policy with history, or with action parts, acts as the model does over whole episodes."""

import json

import numpy as np
import pytest
from gymnasium import spaces
from model_tasks import small
from part_envs import SPACES
from serving_tools import Task, batch_of, box, inputs_of, run_in_c

import tf2rl_offpolicy as rl

FORMATS = ("saved_model", "tflite", "onnx")
KEYED = spaces.Dict(gear=spaces.Discrete(3, start=1), level=box(2, low=100, high=900, dtype=np.float64))
MODELS = {
    "dqn": (rl.DQN, box(2), spaces.Discrete(3, start=-1), {"history": 3}),
    "dqn-choices": (rl.DQN, KEYED, SPACES["multi-discrete"], {"history": 2, "scale_observations": True}),
    "sac-flags": (rl.SAC, box(2), SPACES["multi-binary"], {}),
    "sac-dict": (rl.SAC, KEYED, SPACES["dict"], {"history": 4, "scale_observations": True}),
    "sac-tuple": (rl.SAC, box(2), SPACES["tuple"], {}),
    "td3-normalised": (rl.TD3, box(2, low=50, high=60), box(2, low=3, high=9), {"history": 3}),
}
STEPS, ROWS = 8, 3
# Row 0 has one episode, row 1 begins another at step 3, and row 2 at every other step.
STARTS = np.array([[step == 0, step in (0, 3), step % 2 == 0] for step in range(STEPS)])


def named(action):
    if isinstance(action, tuple):
        action = dict(enumerate(action))
    return (
        {f"action.{key}": part for key, part in action.items()}
        if isinstance(action, dict)
        else {"action": action}
    )


def row_of(batch, row):
    return {key: part[row] for key, part in batch.items()} if isinstance(batch, dict) else batch[row]


def play(policy):
    """The actions of each step, by output name, and the states that came with them."""
    state, steps = None, []
    for step, starts in enumerate(STARTS):
        action, state = policy.predict(batch_of(policy.observation_space, ROWS, step), state, starts, True)
        steps.append((named(action), state))
    return steps


@pytest.fixture(scope="module", params=MODELS)
def served(request, tmp_path_factory):
    kind, observation_space, action_space, settings = MODELS[request.param]
    folder = tmp_path_factory.mktemp(request.param)
    env = rl.DummyVecEnv([lambda: Task(observation_space, action_space, lambda *_: 1.0)])
    if kind is rl.TD3:
        env = rl.VecNormalize(env)
        settings = {**settings, "action_noise": rl.NormalActionNoise([0, 0], [1, 1])}
    policy = "MultiInputPolicy" if observation_space is KEYED else "MlpPolicy"
    model = small(kind, env, policy, **settings).learn(20)
    model.act.save(folder / "act.zip")
    paths = {each: model.export(folder / each, each) for each in FORMATS}
    policies = {each: rl.ExportedPolicy.load(path) for each, path in paths.items()}
    return model, {**policies, "act": rl.ActWrapper.load(folder / "act.zip")}, paths["saved_model"]


def assert_alike(found, expected):
    assert found.keys() == expected.keys()
    for name, part in expected.items():
        assert (found[name].dtype, found[name].shape) == (part.dtype, part.shape)
        np.testing.assert_allclose(found[name], part, rtol=1e-4, atol=1e-4)


def test_all_act_alike_on_a_batch_whose_rows_begin_episodes_at_different_times(served):
    model, policies, _ = served
    expected = play(model.act)
    for policy in policies.values():
        for (found, _), (actions, _) in zip(play(policy), expected, strict=True):
            assert_alike(found, actions)


def test_a_row_of_the_batch_acts_as_if_it_were_alone(served):
    model, expected = served[0], play(served[0].act)
    for row in range(ROWS):
        for step, (actions, _) in enumerate(expected):
            if STARTS[step, row]:
                state = None
            observation = row_of(batch_of(model.act.observation_space, ROWS, step), row)
            if normalizer := model.get_vec_normalize_env():
                observation = normalizer.normalize_obs(observation)
            action, state = model.predict(observation, state, deterministic=True)
            assert model.action_space.contains(action)
            assert_alike(named(action), row_of(actions, row))


def test_the_c_loader_takes_each_state_to_the_next(served):
    model, _, export = served
    expected, requests = play(model.act), {}
    for step, starts in enumerate(STARTS):
        inputs = inputs_of(batch_of(model.act.observation_space, ROWS, step))
        if model.history > 1:
            inputs["state"] = expected[step - 1][1] * ~starts[:, None]  # Zeros begin an episode.
        requests[step] = (export, "serving_default", inputs)
    for found, (actions, state) in zip(run_in_c(requests).values(), expected, strict=True):
        found.pop("q_values", None)
        assert_alike(found, actions if state is None else {**actions, "next_state": state})


def test_exploring_is_the_same_in_every_format_and_its_state_has_the_action_taken(served):
    model, policies, _ = served
    observations = batch_of(model.act.observation_space, 50)
    draws = [rl.ExportedPolicy.load(policies[each].path, seed=0).predict(observations) for each in FORMATS]
    for actions, state in draws[1:]:
        assert_alike(named(actions), named(draws[0][0]))
        assert (state is None) == (model.history == 1)
    if model.action_space == SPACES["dict"]:
        actions, state = draws[0]
        assert state[:, -3:].argmax(1).tolist() == (actions["mode"] - 1).tolist()
        assert state[:, -4] == pytest.approx(actions["valve"][:, 0] / 50 - 1, abs=1e-5)


def test_the_manifest_and_the_example_request_have_the_state(served):
    model, policies, export = served
    manifest, has_state = policies["saved_model"].manifest, model.history > 1
    example = json.loads((export / "assets.extra" / "example_request.json").read_bytes())["instances"][0]
    assert ("state" in manifest["inputs"], "next_state" in manifest["outputs"]) == (has_state, has_state)
    assert set(named(model.action_space.sample())) <= set(manifest["outputs"])
    if has_state:
        assert example["state"] == [0] * manifest["inputs"]["state"]["shape"][1]
        with pytest.raises(rl.UsageError, match="state must have shape"):
            policies["onnx"].predict(model.act.observation_space.sample(), np.zeros(2))
