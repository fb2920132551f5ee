"""The logger's levels, formats and figures, and the plots of monitor files."""

import io

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tf2rl_offpolicy import sb3

matplotlib.use("agg")


def test_levels_drop_lines_and_at_last_dumps():
    logger = sb3.Logger(None, [sb3.HumanOutputFormat(text := io.StringIO(), max_length=4)])
    logger.debug("a")
    logger.info("b", 1)
    logger.set_level(sb3.WARN)
    logger.info("c")
    logger.error("d")
    for level in (sb3.ERROR, sb3.DISABLED):
        logger.set_level(level)
        logger.record("reward", level)
        logger.dump()
    assert text.getvalue().splitlines() == ["b 1", "d", "-" * 13, "| rewa | 40 |", "-" * 13]


def test_a_format_of_ones_own_gets_every_dump_of_a_run_that_can_resume(tmp_path):
    class Keeps(sb3.KVWriter):
        def write(self, key_values, key_excluded, step=0):
            dumps.append((step, key_values["time/total_timesteps"], key_excluded["time/total_timesteps"]))

    for steps in (10, 20):
        dumps, model = [], sb3.DQN("MlpPolicy", "CartPole-v1", buffer_size=50, seed=0)
        formats = [
            Keeps(),
            sb3.CSVOutputFormat(tmp_path / "own.csv"),
            sb3.make_output_format("json", tmp_path, "-a"),
        ]
        model.set_logger(sb3.Logger(folder=None, output_formats=formats))
        model.learn(
            steps, log_interval=None, checkpoint_path=tmp_path / "run", callback=sb3.LogEveryNTimesteps(10)
        )
        assert dumps[-1] == (steps, steps, ("tensorboard",))
    assert len((tmp_path / "own.csv").read_text().splitlines()) == 1 + len(
        (tmp_path / "progress-a.json").read_text().splitlines()
    )


def test_figures_and_direct_writes_reach_tensorboard(tmp_path):
    logger = sb3.configure_logger(0, tmp_path, "run")
    figure = pyplot.figure(figsize=(2, 1), dpi=50)
    logger.record("plot", sb3.Figure(figure, close=True))
    assert not pyplot.fignum_exists(figure.number)
    logger.set_state(logger.get_state())
    logger.dump(3)
    (output,) = (each for each in logger.output_formats if isinstance(each, sb3.TensorBoardOutputFormat))
    output.writer.add_scalar("laps", 2.5, 7)
    output.writer.add_text("note", "wet", 8)
    output.writer.flush()
    events = EventAccumulator(str(tmp_path / "run_1")).Reload()
    assert [(each.step, each.width, each.height) for each in events.Images("plot")] == [(3, 100, 50)]
    assert [(each.step, each.value) for each in events.Scalars("laps")] == [(7, 2.5)]
    assert events.Tensors("note")[0].tensor_proto.string_val == [b"wet"]
    assert (sb3.get_latest_run_id(tmp_path, "run"), sb3.get_latest_run_id(tmp_path, "ru")) == (1, 0)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "0.monitor.csv").write_text('#{"t_start": 100}\nr,l,t\n1,10,1800\n3,30,7200\n')
    (tmp_path / "1.monitor.csv").write_text('#{"t_start": 1900}\r\nr,l,t\r\n2,20,1800\r\n', "utf-8-sig")
    (tmp_path / "2.monitor.csv").write_text('#{"t_start": 2000}\nr,l,t\n')
    return tmp_path


def test_episodes_are_merged_by_their_time(folder):
    table = sb3.load_results(folder)
    x = {axis: sb3.ts2xy(table, axis)[0].tolist() for axis in sb3.results_plotter.POSSIBLE_X_AXES}
    assert x == {"timesteps": [10, 30, 60], "episodes": [0, 1, 2], "walltime_hrs": [0.5, 1, 2]}
    smooth = sb3.window_func(*sb3.ts2xy(table, sb3.X_TIMESTEPS), 2, np.mean)
    assert [each.tolist() for each in smooth] == [[30, 60], [1.5, 2.5]]


def test_results_are_plotted_up_to_a_step(folder):
    sb3.plot_results([folder], 30, sb3.X_TIMESTEPS, "Tank")
    assert pyplot.gca().collections[0].get_offsets().tolist() == [[10, 1], [30, 2]]
    pyplot.close("Tank")


def test_a_folder_with_no_episodes_yet_and_one_with_no_monitor(tmp_path):
    with pytest.raises(sb3.LoadMonitorResultsError, match=r"no file that ends in monitor\.csv"):
        sb3.load_results(tmp_path)
    sb3.make_vec_env("CartPole-v1", monitor_dir=tmp_path)
    assert sb3.ts2xy(sb3.load_results(tmp_path), "timesteps")[0].size == 0
    (tmp_path / "0.monitor.csv").write_text("r;l;t\n")
    with pytest.raises(sb3.LoadMonitorResultsError, match=r"0\.monitor\.csv is not as a Monitor wrote it"):
        sb3.load_results(tmp_path)
