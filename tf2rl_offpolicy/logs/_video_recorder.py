"""Filming a vector env while it is played."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tf2rl_offpolicy._errors import import_extra
from tf2rl_offpolicy._settings import checked, function, integer
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.envs._attributes import saved_as
from tf2rl_offpolicy.envs._base import Step, VecEnv
from tf2rl_offpolicy.envs._wrapper import VecEnvWrapper
from tf2rl_offpolicy.logs import _video
from tf2rl_offpolicy.state._files import PathLike, local


@saved_as("VecVideoRecorder", {"step": "step_id"})
class VecVideoRecorder(VecEnvWrapper):
    """Films ``video_length`` steps from each step for which ``record_video_trigger(step)`` is true.

    A film goes to ``video_folder/<name_prefix>-step-<first>-to-step-<last>.mp4``. ``close`` writes one that is under
    way. The envs need ``render_mode="rgb_array"``.
    """

    _exportable = True

    def __init__(
        self,
        venv: VecEnv,
        video_folder: PathLike,
        record_video_trigger: Callable[[int], bool],
        video_length: int = 200,
        name_prefix: str = "rl-video",
    ) -> None:
        super().__init__(venv)
        _video.require_pictures(self.venv)
        import_extra("imageio_ffmpeg", "video", "VecVideoRecorder")
        self.video_folder, self.name_prefix = local(video_folder), name_prefix
        self.record_video_trigger = checked("record_video_trigger", record_video_trigger, function)
        self.video_length: int = checked("video_length", video_length, integer(1))
        self.step_id, self._first_step = 0, 0
        self._frames: list[Array] = []

    @property
    def recording(self) -> bool:
        """Whether a film is under way. ``step_id`` is the count of steps."""
        return bool(self._frames)

    def _film(self) -> None:
        if not self._frames:
            if not self.record_video_trigger(self.step_id):
                return
            self._first_step = self.step_id
        self._frames.append(_video.as_bytes(self.venv.render()))  # type: ignore[arg-type]
        if len(self._frames) > self.video_length:
            self._write()

    def _write(self) -> None:
        frames, self._frames, first = self._frames, [], self._first_step
        name = f"{self.name_prefix}-step-{first}-to-step-{first + self.video_length}.mp4"
        _video.write_mp4(frames, _video.frame_rate(self.venv), self.video_folder / name)

    def reset(self) -> Any:
        observations = self.venv.reset()
        if self.step_id == self._first_step:  # Nothing has happened in the film yet.
            self._frames = []
        if not self._frames:
            self._film()
        return observations

    def step_wait(self) -> Step:
        step = self.venv.step_wait()
        self.step_id += 1
        self._film()
        return step

    def close(self) -> None:
        try:
            if self._frames:
                self._write()
        finally:
            self.venv.close()
