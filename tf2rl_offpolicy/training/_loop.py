"""The one training loop: it steps a run, and tells the hooks."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence

from tf2rl_offpolicy.training._hooks import Hook
from tf2rl_offpolicy.training._run import Run

_EVENTS = ("on_rollout_start", "before_step", "on_episode_end", "on_step", "on_rollout_end")

Listeners = list[Callable[[Run], None]]


def step_until(total: int, run: Run, hooks: Sequence[Hook], checkpointer: Hook | None = None) -> None:
    """Step until the count reaches ``total``, or a hook stops the run.

    ``checkpointer`` hears of each step after every other hook. It hears of the end before the last updates: a
    longer run would run those together with its next action, and a resumed one must do the same.
    """
    checkpointer = checkpointer or Hook()
    weight_setters = [hook for hook in hooks if hook.may_set_weights]
    run.total, run.is_stopped, run.is_between_steps = total, False, True
    with run.source.running(total, lambda: checkpointer.on_wait(run)):
        run.is_running = True
        try:
            with contextlib.ExitStack() as closing:
                if run.source.needs_reset:
                    run.reset_source()
                for hook in (*hooks, checkpointer):
                    closing.callback(hook.close)
                    hook.on_start(run)
                with run.learner.caching_weights(
                    not any(_listeners(weight_setters, each) for each in _EVENTS)
                ):
                    _loop(
                        run,
                        *(_listeners(hooks, each) for each in _EVENTS),
                        _listeners([checkpointer], "on_step"),
                    )
                checkpointer.on_end(run)
                run.is_between_steps, run.latest = False, None
                if run.clock.steps >= total and not run.is_stopped:
                    run.update()
                run.is_between_steps = True
                for hook in hooks:
                    hook.on_end(run)
        except BaseException:
            if not run.is_between_steps:
                run.replay.buffer.rebuild_indices()
                if run.latest is not None:  # The envs have taken a step that replay may lack.
                    run.source.has_failed = True
            raise
        finally:
            run.is_running = run.is_in_rollout = False
            run.follow_wrapper_statistics()


def _loop(run: Run, *listeners: Listeners) -> None:
    on_rollout_start, before_step, on_episode_end, on_step, on_rollout_end, checkpoint = listeners
    clock, step = run.clock, run.step_offline if run.replay.only_log else run.step
    while clock.steps < run.total and not run.is_stopped:
        if not run.is_in_rollout:
            run.is_in_rollout = True
            if on_rollout_start:
                _tell(on_rollout_start, run)
        if before_step:
            _tell(before_step, run)
        if run.is_stopped:
            break
        run.is_in_rollout = not step()
        try:
            _tell(on_episode_end + on_step if run.episodes.just_ended else on_step, run)
        except BaseException:
            if checkpoint and not run.is_in_rollout:  # The resumed run will begin with the next rollout.
                _tell(on_rollout_end, run)
            raise
        if on_rollout_end and (not run.is_in_rollout or clock.steps >= run.total) and not run.is_stopped:
            run.is_in_rollout = False
            _tell(on_rollout_end, run)
        for listener in checkpoint:
            listener(run)


def _tell(listeners: Listeners, run: Run) -> None:
    """Every listener hears of the event even if one raises, so that a checkpoint misses no log row."""
    for index, listener in enumerate(listeners):
        try:
            listener(run)
        except BaseException:
            _tell(listeners[index + 1 :], run)
            raise


def _listeners(hooks: Sequence[Hook], event: str) -> Listeners:
    """The methods for ``event`` of the hooks that override it."""
    return [getattr(hook, event) for hook in hooks if getattr(type(hook), event) is not getattr(Hook, event)]
