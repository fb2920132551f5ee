import pytest

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._schedules import ConstantSchedule, LinearDecay, LinearSchedule, PiecewiseSchedule


def test_a_linear_schedule_runs_to_its_final_value_and_stays():
    values = [LinearSchedule(100_000, 0.02).value(t) for t in (0, 50_000, 100_000, 10**9)]
    assert values == pytest.approx([1, 0.51, 0.02, 0.02])


def test_a_linear_schedule_of_no_length_gives_its_final_value():
    assert LinearSchedule(0, 0.3).value(0) == 0.3


def test_a_constant_schedule_never_moves():
    assert [ConstantSchedule(2).value(t) for t in (0, 10**6)] == [2, 2]


def test_a_piecewise_schedule_interpolates_jumps_and_has_an_outside_value():
    schedule = PiecewiseSchedule([(0, 1), (10, 3), (10, 5), (20, 0)], outside_value=-1)
    assert [schedule.value(t) for t in (-1, 0, 5, 10, 15, 20, 21)] == [-1, 1, 2, 5, 2.5, 0, -1]


def test_a_piecewise_schedule_takes_its_own_interpolation():
    assert PiecewiseSchedule([(0, 1), (10, 3)], lambda left, right, share: left).value(9) == 1


def test_a_linear_decay_follows_the_remaining_progress():
    assert LinearDecay(1e-3)(1 - 250 / 1000) == pytest.approx(7.5e-4)
    assert [LinearDecay(4, 2)(left) for left in (1, 0.5, 0)] == [4, 3, 2]


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: LinearSchedule(-1, 0), "schedule_timesteps"),
        (lambda: LinearSchedule(1, float("nan")), "final_p"),
        (lambda: ConstantSchedule("1"), "value"),
        (lambda: LinearDecay(-1), "start"),
        (lambda: PiecewiseSchedule([]), "endpoints"),
        (lambda: PiecewiseSchedule([1, 2]), "endpoints"),
        (lambda: PiecewiseSchedule([(1, 0), (0, 0)]), "in order"),
        (lambda: PiecewiseSchedule([(0, 0), (1, 0)]).value(2), "outside_value"),
    ],
)
def test_a_bad_argument_is_named(use, message):
    with pytest.raises(UsageError, match=message):
        use()
