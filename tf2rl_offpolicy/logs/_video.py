"""Moving pictures for the log. TensorBoard shows them as GIFs, which its own dependency Pillow writes."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from tf2rl_offpolicy._errors import UsageError, import_extra
from tf2rl_offpolicy._settings import checked, positive
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.envs._base import VecEnv
from tf2rl_offpolicy.state._files import naming, partial_path

_CHANNELS = (1, 3, 4)
_FASTEST_GIF = 50  # Frames a second. Browsers slow a faster one down to 10.
_MOST_FRAMES = 200
_LONGEST_SIDE = 320


def as_bytes(pixels: Array) -> Array:
    return pixels if pixels.dtype == np.uint8 else (255 * pixels.clip(0, 1)).astype(np.uint8)


@dataclasses.dataclass
class Video:
    """Frames to record: uint8, or floats in [0, 1].

    Their shape is (time, height, width, channels), as an env renders them, or Stable-Baselines3's (videos,
    time, channels, height, width). Several videos play side by side.
    """

    frames: Any
    fps: float = 30.0

    def __post_init__(self) -> None:
        self.fps = checked("fps", self.fps, positive)
        self.pixels()

    def pixels(self) -> Array:
        pixels = given = np.asarray(self.frames)
        if given.ndim == 5 and given.size:
            pixels = np.concatenate(np.moveaxis(given, 2, -1), axis=2)
        if pixels.ndim != 4 or pixels.shape[-1] not in _CHANNELS or not pixels.size:
            raise UsageError(
                "A Video's frames must have the shape (time, height, width, channels) or (videos, time, "
                f"channels, height, width), but have {given.shape}."
            )
        return as_bytes(pixels)


def _with_palette(frame: Array) -> Any:
    from PIL import Image

    image = Image.fromarray(frame[..., 0] if frame.shape[-1] == 1 else frame[..., :3])
    # The first keeps up to 256 colours as they are, but is slow on many more.
    return image.quantize(method=Image.Quantize.MEDIANCUT if image.getcolors() else Image.Quantize.FASTOCTREE)


def gif(frames: Iterable[Array], fps: float) -> bytes:
    """A GIF that loops, and that takes as long as ``frames`` do at ``fps``."""
    stride = int(np.ceil(fps / _FASTEST_GIF))
    first, *rest = map(_with_palette, itertools.islice(frames, 0, None, stride))
    ticks = np.round(np.arange(len(rest) + 2) * stride * 100 / fps)  # A GIF counts hundredths of a second.
    durations = (10 * np.diff(ticks)).tolist()
    file = io.BytesIO()
    first.save(file, "GIF", save_all=True, append_images=rest, duration=durations if rest else 0, loop=0)
    return file.getvalue()


def write_mp4(frames: Iterable[Array], fps: float, out: Path) -> None:
    ffmpeg, partial = import_extra("imageio_ffmpeg", "video", "An MP4"), partial_path(out.absolute())
    writer = None
    with naming(out), contextlib.ExitStack() as stack:
        out.parent.mkdir(parents=True, exist_ok=True)
        stack.callback(partial.unlink, missing_ok=True)
        partial.touch()
        for frame in frames:
            height, width = frame.shape[:2]
            padded = np.pad(frame[..., :3], ((0, height % 2), (0, width % 2), (0, 0)), "edge")  # For H.264.
            if writer is None:
                writer = ffmpeg.write_frames(
                    str(partial),
                    padded.shape[1::-1],
                    "gray" if frame.shape[2] == 1 else "rgb24",
                    fps=fps,
                    macro_block_size=1,
                    output_params=["-f", "mp4", "-movflags", "+faststart"],
                )
                stack.callback(writer.close)
                writer.send(None)
            writer.send(padded.tobytes())
        assert writer
        writer.close()
        if not partial.stat().st_size:
            raise OSError(f"ffmpeg could not write {out}.")
        partial.replace(out)


def require_pictures(env: VecEnv) -> None:
    if env.render_mode != "rgb_array":
        raise UsageError("A video needs an env that was made with render_mode='rgb_array'.")


def picture(env: VecEnv) -> Array:
    """What the last env shows now. In an evaluation, that one always plays."""
    frame = np.asarray(env.env_method("render", indices=env.num_envs - 1)[0])
    if frame.ndim != 3 or frame.shape[-1] not in _CHANNELS:
        raise UsageError(
            f"The env's render() must return an array of (height, width, 3), but its shape is {frame.shape}."
        )
    return as_bytes(frame)


def frame_rate(env: VecEnv) -> float:
    return float(env.metadata.get("render_fps") or 30)


class Clip:
    """A small video of an evaluation's first episode. A longer episode is shown in fewer of its frames."""

    def __init__(self, env: VecEnv) -> None:
        self._env = env
        self._frames: list[Array] = []
        self._steps, self._stride, self._over = 0, 1, False

    def add_step(self, done: bool) -> None:
        """After a step that ends an episode the env shows the next, which is kept only if nothing else is."""
        from PIL import Image

        self._over = self._over or done
        if not self._frames or (not self._over and self._steps % self._stride == 0):
            image = Image.fromarray(picture(self._env).squeeze())
            image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
            self._frames.append(np.atleast_3d(np.asarray(image)))
            if len(self._frames) > _MOST_FRAMES:
                self._frames, self._stride = self._frames[::2], 2 * self._stride
        self._steps += 1

    def video(self) -> Video:
        return Video(np.stack(self._frames), frame_rate(self._env) / self._stride)
