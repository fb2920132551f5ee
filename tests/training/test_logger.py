"""The logger, its formats, and what a model logs."""

import csv
import json

import numpy as np
import pytest
import tensorflow as tf
from counting_envs import Counting, through_a_file
from resumable_runs import TINY, events, records, rows
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

import tf2rl_offpolicy as rl
from tf2rl_offpolicy.logs import _tensorboard
from tf2rl_offpolicy.training import _reports

FILES = ["log", "csv", "json", "tensorboard"]


def hparams(folder):
    (value,) = (value for _, value in records(folder) if value.tag == metadata.SESSION_START_INFO_TAG)
    found = metadata.parse_session_start_info_plugin_data(value.metadata.plugin_data.content).hparams
    return {name: getattr(each, each.WhichOneof("kind")) for name, each in found.items()}


def test_every_format_shows_a_dump(tmp_path, capsys):
    logger = rl.configure(tmp_path, ["stdout", *FILES])
    logger.record("train/loss", np.float32(0.5))
    logger.record("train/count", tf.constant(3))
    logger.record("note", "fine")
    logger.dump(7)
    logger.info("done", 1)
    table = [
        "-" * 20,
        "| note      | fine |",
        "| train/    |      |",
        "|     count | 3    |",
        "|     loss  | 0.5  |",
        "-" * 20,
        "done 1",
    ]
    assert capsys.readouterr().out.splitlines() == (tmp_path / "log.txt").read_text().splitlines() == table
    assert (tmp_path / "progress.csv").read_text() == "train/loss,train/count,note\n0.5,3,fine\n"
    assert (
        tmp_path / "progress.json"
    ).read_text() == '{"train/loss": 0.5, "train/count": 3, "note": "fine"}\n'
    assert events(tmp_path) == [(7, "train/loss", 0.5), (7, "train/count", 3), (7, "note", 0)]
    assert (logger.name_to_value, logger.get_dir()) == ({}, str(tmp_path))


def test_means_start_anew_at_each_dump_and_new_keys_add_columns(tmp_path):
    logger = rl.configure(tmp_path, ["csv"])
    for value in (1, None, 2, 6):
        logger.record_mean("a", value)
    logger.dump()
    logger.record("b", 1)
    logger.dump()
    logger.dump()
    logger.record_mean("a", 10)
    logger.dump()
    assert (tmp_path / "progress.csv").read_text() == "a,b\n3.0,\n,1\n10.0,\n"


def test_a_value_is_kept_from_the_formats_that_it_excludes(tmp_path):
    logger = rl.configure(tmp_path, FILES)
    logger.record("a", 1, exclude="csv")
    logger.record("b", 2, exclude=("json", "tensorboard"))
    logger.dump(1)
    assert rows(tmp_path / "progress.csv") == [{"b": "2"}]
    assert json.loads((tmp_path / "progress.json").read_text()) == {"a": 1}
    assert events(tmp_path) == [(1, "a", 1)]


def test_awkward_text_survives_a_new_column_and_is_never_a_formula(tmp_path):
    logger, texts = rl.configure(tmp_path, ["csv"]), ['a,"b"', "two\nlines", "carriage\rreturn", "ε", "=1+1"]
    for text in texts:
        logger.record("text", text)
        logger.dump()
    logger.record("number", -1.5)
    logger.dump()
    with (tmp_path / "progress.csv").open(newline="", encoding="utf-8") as file:
        found = list(csv.reader(file))
    assert found == [["text", "number"], *([text, ""] for text in texts[:-1]), ["'=1+1", ""], ["", "-1.5"]]


def test_json_stays_strict_with_numbers_that_are_not_finite(tmp_path):
    logger = rl.configure(tmp_path, ["json"])
    logger.record("a", np.nan)
    logger.record("b", tf.constant(1.5, tf.bfloat16))
    logger.dump()
    assert (tmp_path / "progress.json").read_text() == '{"a": null, "b": 1.5}\n'


@pytest.mark.parametrize("resumed", [False, True])
def test_tensorboard_shows_pictures_histograms_text_and_hyperparameters(tmp_path, resumed):
    logger = rl.configure(tmp_path, FILES)
    logger.record("picture", rl.Image(np.ones((3, 2, 5)) * [[[0]], [[0.5]], [[1]]], "CHW"))
    logger.record("spread", np.array([1.0, 2.0, 6.0, np.nan]))
    logger.record("words", "hello")
    logger.record("settings", rl.HParam({"rate": np.float32(0.5), "shape": [1]}, {"score": 2}))
    if resumed:
        state, logger = through_a_file(logger.get_state()), rl.configure(tmp_path, FILES)
        logger.set_state(state)
    logger.dump(4)
    reader = EventAccumulator(str(tmp_path)).Reload()
    pixels = tf.io.decode_png(reader.Images("picture")[0].encoded_image_string).numpy()
    assert pixels.tolist() == [[[0, 127, 255]] * 5] * 2
    spread = reader.Histograms("spread")[0].histogram_value
    assert (spread.min, spread.max, spread.num, spread.sum, spread.sum_squares) == (1, 6, 3, 9, 41)
    assert reader.Tensors("words")[0].tensor_proto.string_val == [b"hello"]
    assert (hparams(tmp_path), reader.Scalars("score")[0].value) == ({"rate": 0.5, "shape": "[1]"}, 2)
    assert rows(tmp_path / "progress.csv") == [{"words": "hello"}]


def test_a_value_that_cannot_be_shown_is_named_and_does_not_block_later_dumps(tmp_path):
    logger = rl.configure(tmp_path, ["tensorboard"])
    logger.record("thing", object())
    with pytest.raises(rl.UsageError, match=r"'thing'.*exclude='tensorboard'"):
        logger.dump(1)
    logger.record("a", 1)
    logger.dump(2)
    assert events(tmp_path) == [(2, "a", 1)]


def test_a_format_that_is_unknown_or_has_no_folder_is_refused(tmp_path):
    with pytest.raises(rl.UsageError, match="Did you mean 'tensorboard'"):
        rl.configure(tmp_path, ["tensorbord"])
    with pytest.raises(rl.UsageError, match="'csv' needs a folder"):
        rl.configure(None, ["csv"])


def test_every_file_goes_back_to_a_checkpoint_even_on_a_machine_whose_clock_is_behind(tmp_path, monkeypatch):
    def write(logger, key, step):
        logger.record(key, step)
        logger.dump(step)

    write(first := rl.configure(tmp_path, FILES), "a", 1)
    state = through_a_file(first.get_state())
    write(first, "lost", 2)
    first.close()
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes() + b'half a "row')
    monkeypatch.setattr(_tensorboard.time, "time", lambda: 1e9)
    second = rl.configure(tmp_path, FILES)
    second.set_state(state)
    write(second, "a", 2)
    assert (tmp_path / "progress.csv").read_text() == "a\n1\n2\n"
    assert (tmp_path / "progress.json").read_text() == '{"a": 1}\n{"a": 2}\n'
    assert (tmp_path / "log.txt").read_text().split()[2::7] == ["a", "a"]
    assert events(tmp_path) == [(1, "a", 1), (2, "a", 2)]


def test_dqn_logs_returns_loss_epsilon_q_values_speed_and_hyperparameters(tmp_path):
    settings = {"learning_rate": 0.0, "gamma": 0.0, "exploration_fraction": 1.0, "exploration_final_eps": 0.0}
    model = rl.DQN("MlpPolicy", Counting(1), tensorboard_log=tmp_path, **TINY, **settings)
    # With every weight 0 and a last bias of 0.25, each Q is 0.25, and each target is the reward of 1.
    last_bias = {
        name: np.full(2, 0.25) for name, value in model.get_parameters().items() if value.shape == (2,)
    }
    model.set_parameters({**{name: 0 * value for name, value in model.get_parameters().items()}, **last_bias})
    model.logger.record("hparams", rl.HParam({"mine": 1}, {}))
    model.learn(50, log_interval=20)

    reader = EventAccumulator(str(tmp_path / "DQN_1")).Reload()
    curves = {
        tag: {each.step: each.value for each in reader.Scalars(tag)} for tag in reader.Tags()["scalars"]
    }
    assert min(curves.pop("time/fps").values()) > 0
    # The gradient is 0.75, shared between the two biases as the batch's actions are.
    assert all(0.75 / 2**0.5 - 1e-6 < each <= 0.75 for each in curves.pop("train/grad_norm").values())
    assert curves == {
        "rollout/episode_return": dict.fromkeys(range(1, 51), 1),
        "rollout/episode_length": dict.fromkeys(range(1, 51), 1),
        "value/predicted": {40: 0.25, 50: 0.25},
        "value/earned": {40: 1, 50: 1},
        "train/td_error": {40: 0.75, 50: 0.75},
        "rollout/ep_rew_mean": {20: 1, 40: 1, 50: 1},
        "rollout/ep_len_mean": {20: 1, 40: 1, 50: 1},
        "rollout/exploration_rate": pytest.approx({20: 0.6, 40: 0.2, 50: 0}),
        "train/n_updates": {40: 4, 50: 7},
        "train/learning_rate": {40: 0, 50: 0},
        "train/loss": {40: 0.75**2 / 2, 50: 0.75**2 / 2},
        "train/q_mean": {40: 0.25, 50: 0.25},
    }
    assert {"algorithm": "DQN", "batch_size": 8, "mine": 1}.items() <= hparams(tmp_path / "DQN_1").items()
    assert b"| batch_size | `8` |" in reader.Tensors("hyperparameters")[0].tensor_proto.string_val[0]


def test_sac_logs_its_losses_and_alpha_even_before_an_episode_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(_reports, "_LONGEST_SILENCE", 30)
    rl.SAC("MlpPolicy", "Pendulum-v1", ent_coef=0.25, tensorboard_log=tmp_path, **TINY).learn(70)
    found = events(tmp_path / "SAC_1")
    assert [(step, value) for step, tag, value in found if tag == "train/ent_coef"] == [
        (step, 0.25) for step in (30, 60, 70)
    ]
    last = {tag: value for step, tag, value in found if step == 70}
    assert last["train/n_updates"] == 50
    assert last["train/critic_loss"] > 0
    assert np.isfinite([last[f"train/{name}"] for name in ("actor_loss", "q_mean", "entropy")]).all()
