import sys

import numpy as np
import pytest
from command_line import as_json, refusal, succeeds
from PIL import Image

from tf2rl_offpolicy.cli import _curves
from tf2rl_offpolicy.state import _yaml


def write_run(folder, scores, steps=(100, 200), **settings):
    folder.mkdir(parents=True)
    config = {"algo": "sac", "env": "A-v0", "preset": ["own"], "gamma": 0.99, "versions": {}, **settings}
    (folder / "config.yaml").write_text(_yaml.dump({**config, "given": settings}))
    lines = [f"{step},{score},0.5\n{step + 1},,\n" for step, score in zip(steps, scores, strict=True)]
    head = "time/total_timesteps,eval/mean_reward,eval/success_rate\n"
    (folder / "progress.csv").write_text(head + "".join(lines) + "300,9")  # Its last row is half written.


def write_monitor(path, start, *episodes):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = "".join(f"{r},{length},{t}\n" for r, length, t in episodes)
    path.write_text(f'#{{"t_start": {start}, "env_id": "B-v0"}}\nr,l,t\n{rows}')


def labels(*arguments):
    return {each.label: len(each.runs) for each in _curves.groups_in(list(map(str, arguments)))}


def test_the_interquartile_mean_and_its_interval():
    assert _curves.iqm_interval([1, 2, 3, 4, 5, 6, 7, 1000])[0] == 4.5
    assert _curves.iqm_interval([3]) == (3, 3, 3)
    # Resamples of two values have the means 0, 5 and 10, and each end is drawn a quarter of the time.
    assert _curves.iqm_interval([0, 10]) == (5, 0, 10)
    # The IQM of n standard normal values has a standard error of 1.093 / √n.
    _, low, high = _curves.iqm_interval(np.random.default_rng(1).standard_normal(400))
    assert high - low == pytest.approx(2 * 1.96 * 1.093 / 20, rel=0.15)


def test_runs_are_grouped_by_settings_and_named_by_what_differs(tmp_path):
    for name, settings in {
        "a": {"seed": 0, "policy_kwargs": {"net_arch": [8]}},
        "b": {"seed": 1, "policy_kwargs": {"net_arch": [8]}, "from_a_later_release": 1, "eval_freq": 5},
        "c": {"policy_kwargs": {"net_arch": [8]}, "gamma": 0.9},
        "d": {"policy_kwargs": None},
        "e": {"policy_kwargs": None, "preset": ["own", "droq"], "gamma": 0.5},
        "f": {"algo": "td3", "gamma": 0.1},
    }.items():
        write_run(tmp_path / "x=1" / name, [1, 2], **settings)
    assert labels(tmp_path, tmp_path / "x=1" / "a") == {
        "sac, gamma=0.99, net_arch=[8]": 2,
        "sac, gamma=0.9, net_arch=[8]": 1,
        "sac, gamma=0.99, net_arch=None": 1,
        "sac, droq": 1,
        "td3": 1,
    }
    assert labels(*(f"γ=all={tmp_path}/x=1/{name}" for name in "acf")) == {"γ=all": 3}


def test_plain_folders_are_grouped_by_name_without_the_seed(tmp_path):
    for name in ("dqn-seed0/", "dqn-seed1/", "td3/0/", "td3/1/", "td3/2/0.", "td3_b_7/", "c51/"):
        write_monitor(tmp_path / f"{name}monitor.csv", 0, (1, 1, 1))
    assert labels(tmp_path) == {"c51": 1, "dqn": 2, "td3": 3, "td3_b": 1}


def test_the_episodes_of_several_monitors_are_joined_in_time_and_smoothed(tmp_path):
    write_monitor(tmp_path / "0.monitor.csv", 100, (1, 10, 1), (5, 30, 9))
    write_monitor(tmp_path / "1.monitor.csv", 105, (3, 20, 0.5))
    np.testing.assert_equal(_curves.Run.at(tmp_path).curve("return", 2), ([10, 30, 60], [1, 2, 4]))


def test_seeds_are_compared_at_the_same_steps_and_only_as_far_as_all_have_come(tmp_path):
    write_run(tmp_path / "a", [0, 10], steps=(100, 200))
    write_run(tmp_path / "b", [0, 40], steps=(50, 250))
    (group,) = _curves.groups_in([str(tmp_path)])
    np.testing.assert_equal(
        _curves.aligned(group, "eval/mean_reward", None), ([100, 200], [[0, 10], [10, 30]])
    )


def test_the_picture_shows_each_group_and_the_table_where_it_ends(tmp_path):
    for seed, last in enumerate([0, 4, 6, 100]):
        write_run(tmp_path / "mes essais é" / str(seed), [0, last], seed=seed, prefill="$log_$^.csv")
    write_run(tmp_path / "mes essais é" / "other", [1, 2], prefill=None)
    out = tmp_path / "new" / "courbes é.png"
    curves = as_json("plot", tmp_path / "mes essais é", "--out", out)["curves"]
    assert [(each["label"], each["runs"], each["steps"], each["iqm"]) for each in curves] == [
        ("sac, prefill=$log_$^.csv", 4, 200, 5),
        ("sac, prefill=None", 1, 200, 2),
    ]
    pixels = np.array(Image.open(out).convert("RGB"), int)
    for colour, least in {(0, 114, 178): 300, (213, 94, 0): 300, (209, 230, 241): 10_000}.items():
        assert (abs(pixels - colour).max(2) <= 1).sum() > least  # Both lines, and the first one's band.
    table = succeeds("plot", tmp_path, "--out", tmp_path / "p.svg", "--metric", "eval/success_rate").out
    assert table.splitlines()[1].split()[-4:] == ["0.5", "0.5", "to", "0.5"]


def test_a_run_without_the_metric_is_left_out_and_a_spreadsheets_csv_is_read(tmp_path):
    write_run(tmp_path / "begun", [], steps=[])
    (tmp_path / "saved").mkdir()
    text = "time/total_timesteps;eval/mean_reward\r\n10;1,5\r\n20;2,5\r\n"
    (tmp_path / "saved" / "progress.csv").write_bytes(text.encode("utf-16"))
    with pytest.warns(UserWarning, match="left out: .*begun"):
        (curve,) = as_json("plot", tmp_path, "--out", tmp_path / "p.svg")["curves"]
    assert (curve["label"], curve["steps"], curve["iqm"]) == ("saved", 20, 2.5)


def test_rows_may_lack_their_empty_last_cells(tmp_path):
    (tmp_path / "progress.csv").write_text("time/total_timesteps,a,b\n10,1\n20,2,5\n30,3\n")
    run = _curves.Run.at(tmp_path)
    np.testing.assert_equal(run.curve("a"), ([10, 20, 30], [1, 2, 3]))
    np.testing.assert_equal(run.curve("b"), ([20], [5]))


def test_a_bad_cell_is_named_by_its_file_line_and_column(tmp_path):
    write_run(tmp_path / "run", [1, "oops"])
    message = refusal("plot", tmp_path, "--out", tmp_path / "p.png")
    assert "progress.csv" in message and "'oops' in line 4, column 'eval/mean_reward'" in message


def test_mistakes(tmp_path, monkeypatch):
    out = ("--out", tmp_path / "p.png")
    assert "no progress.csv" in refusal("plot", tmp_path, *out)
    write_run(tmp_path / "run", [1, 2])
    assert "There is no absent" in refusal("plot", "absent", *out)
    assert "Did you mean 'eval/success_rate'?" in refusal("plot", tmp_path, *out, "--metric", "success_rate")
    assert ".png, .svg or .pdf" in refusal("plot", tmp_path, "--out", tmp_path / "p.txt")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "tf2rl_offpolicy[plot]" in refusal("plot", tmp_path, *out)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
