"""``eval``, ``record`` and ``export``: a trained policy, whatever it is stored as, and the env to play it in."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from tf2rl_offpolicy._errors import MissingFileError, UsageError, import_extra, suggest
from tf2rl_offpolicy._spaces import Array, require_same_spaces
from tf2rl_offpolicy.cli import _folder, _process
from tf2rl_offpolicy.cli._config import RunSettings
from tf2rl_offpolicy.cli._envs import EnvMaker, resolve
from tf2rl_offpolicy.envs import VecEnv
from tf2rl_offpolicy.state._files import atomic_write

_VIDEO_SUFFIXES = (".mp4", ".gif")
_DEEPEST = 3  # From run/export/1/model.onnx up to the run.


@dataclasses.dataclass(frozen=True)
class Stored:
    """MODEL on a command line."""

    path: Path
    config: dict[str, Any] | None  # Of the run that it belongs to.

    @classmethod
    def at(cls, path: Path) -> Stored:
        if not path.exists() and (zipped := Path(f"{path}.zip")).is_file():
            path = zipped
        if not path.exists():
            beside = [each.name for each in path.parent.glob("[!.]*")]
            hint = suggest(path.name, beside)
            hint = hint if hint.startswith("Did") else "Name a run folder, a model file or an export."
            raise MissingFileError(f"There is no {path}. {hint}")
        if config := _folder.read_config(path):
            if not (path / "model.zip").is_file():
                best = f", or name {path / 'best_model.zip'}" if (path / "best_model.zip").is_file() else ""
                raise MissingFileError(f"The run in {path} has not finished. Run its line again{best}.")
            return cls(path / "model.zip", config)
        for parent in path.resolve().parents[:_DEEPEST]:
            top = path.resolve().relative_to(parent).parts[0]
            if top in ("model.zip", "best_model.zip", "export") and (config := _folder.read_config(parent)):
                return cls(path, config)
        return cls(path, None)

    def load(self, seed: int = 0) -> Any:
        _process.start_tensorflow()
        from tf2rl_offpolicy.serving import ActWrapper, ExportedPolicy
        from tf2rl_offpolicy.trainer._from_sb3 import as_our_file

        if ExportedPolicy.find(self.path):
            return ExportedPolicy.load(self.path, seed=seed)
        if self.path.is_dir():
            if not (self.path / "model.zip").is_file():
                raise MissingFileError(f"{self.path} is no run folder, and holds no model.zip and no export.")
            return ActWrapper.load(self.path / "model.zip")
        return ActWrapper.load(as_our_file(self.path))


def _is_safe_to_call(name: str) -> bool:
    """Whether ``name`` is an id, an env's class or the user's own code, and not just any installed function."""
    module, colon, _ = name.partition(":")
    if colon and module.partition(".")[0] in sys.stdlib_module_names:
        return False
    source = resolve(name)
    if isinstance(source, str) or (isinstance(source, type) and issubclass(source, gym.Env)):
        return True
    home = Path(getattr(sys.modules.get(getattr(source, "__module__", "")), "__file__", None) or "")
    installed = {"site-packages", "dist-packages"} & set(home.parts)
    return home.is_file() and not installed and not home.is_relative_to(sysconfig.get_path("stdlib"))


def _recorded_env(policy: Any) -> str | None:
    return policy.env_id if hasattr(policy, "env_id") else policy.origin.about().get("env")


def env_id_of(policy: Any) -> str | None:
    """The Gymnasium id that a policy's file names, if it does."""
    name = _recorded_env(policy)
    return name if name and ":" not in name and "-v" in name else None


def env_for(
    stored: Stored, policy: Any, env: str | None, kwargs: dict[str, Any], pictures: bool = False
) -> EnvMaker:
    config, run = stored.config or {}, RunSettings()
    if config.get("env") and env in (None, config["env"]):
        if env is None and not _is_safe_to_call(str(config["env"])):
            raise UsageError(
                f"The run names an installed function as its env. To call it, pass --env {config['env']}."
            )
        env = str(config["env"])
        run = RunSettings(**{name: config[name] for name in RunSettings.fields() if name in config})
    if not (env := env or env_id_of(policy)):
        known = f" other than by its class, {name}" if (name := _recorded_env(policy)) else ""
        raise UsageError(
            f"{stored.path} does not name its env{known}. Pass --env ID or --env module:factory."
        )
    if hasattr(policy, "origin"):
        from tf2rl_offpolicy.serving._export import warn_of_unknown_statistics

        warn_of_unknown_statistics(policy.origin.about())
    maker = run.eval_maker(env, pictures)
    return dataclasses.replace(maker, kwargs={**maker.kwargs, **kwargs})


@contextlib.contextmanager
def _playing(
    model: Path, env: str | None, kwargs: dict[str, Any], seed: int, pictures: bool = False
) -> Iterator[tuple[Any, VecEnv, str]]:
    stored = Stored.at(model)
    policy = stored.load(seed)
    maker = env_for(stored, policy, env, kwargs, pictures)
    with contextlib.closing(maker.vector()) as envs:
        try:
            require_same_spaces(envs, policy.observation_space, policy.action_space, only_to_act=True)
        except UsageError as error:
            raise UsageError(
                f"{error} Pass the env as it was in training, with --env module:factory."
            ) from None
        # Training's envs have the seeds 0, 1, 2 and so on, which these episodes are not to repeat.
        envs.seed(int(np.random.default_rng([seed, *b"eval"]).integers(2**31)))
        yield policy, envs, maker.name


def evaluate(
    model: Path, env: str | None, kwargs: dict[str, Any], episodes: int, seed: int, stochastic: bool
) -> dict[str, Any]:
    with _playing(model, env, kwargs, seed) as (policy, envs, name):
        from tf2rl_offpolicy.trainer._evaluation import Successes, evaluate_policy

        successes = Successes()
        returns, lengths = np.array(
            evaluate_policy(
                policy, envs, episodes, not stochastic, callback=successes.note, return_episode_rewards=True
            )
        )
    if not np.isfinite(returns).all():
        raise UsageError(
            f"{name} gave a reward that is not finite. Find it with: tf2rl-offpolicy check {name}"
        )
    return {
        "env": name,
        "episodes": episodes,
        "mean_return": returns.mean().item(),
        "std_return": returns.std().item(),
        "mean_length": lengths.mean().item(),
        **({"success_rate": sum(successes) / len(successes)} if successes else {}),
        "returns": returns.tolist(),
    }


def record(
    model: Path,
    env: str | None,
    kwargs: dict[str, Any],
    out: Path,
    episodes: int,
    seed: int,
    stochastic: bool,
    fps: float | None,
) -> dict[str, Any]:
    suffix = out.suffix.lower()
    if suffix not in _VIDEO_SUFFIXES or out.is_dir():
        raise UsageError(f"--out must name a file that ends in .mp4 or .gif, but is {out}.")
    if suffix == ".mp4":
        import_extra("imageio_ffmpeg", "video", "An MP4")
    _process.without_display()
    with _playing(model, env, kwargs, seed, pictures=True) as (policy, envs, _):
        from tf2rl_offpolicy.logs import _video

        returns: list[float] = []
        count, rate = 0, fps or _video.frame_rate(envs)

        def frames() -> Iterator[Array]:
            nonlocal count
            observation, state, dones = envs.reset(), None, None
            while len(returns) < episodes:
                yield _video.picture(envs)
                count += 1
                action, state = policy.predict(observation, state, dones, not stochastic)
                observation, _, dones, (info,) = envs.step(action)
                if "episode" in info:
                    returns.append(info["episode"]["r"])

        if suffix == ".gif":
            content = _video.gif(frames(), rate)
            with atomic_write(out) as file:
                file.write(content)
        else:
            _video.write_mp4(frames(), rate, out)
    return {"out": str(out), "frames": count, "seconds": count / rate, "returns": returns}


def export(model: Path, directory: Path, format: str, force: bool) -> Path:
    stored = Stored.at(model)
    _process.start_tensorflow()
    from tf2rl_offpolicy.serving import FORMATS

    wanted = {name.replace("_", ""): name for name in FORMATS}.get(
        format.lower().replace("-", "").replace("_", "")
    )
    if wanted is None:
        raise UsageError(f"There is no format {format!r}. {suggest(format, FORMATS)}")
    policy = stored.load()
    if not hasattr(policy, "export"):
        raise UsageError(f"{model} is an export already. Name the run folder or the model file behind it.")
    return policy.export(directory, wanted, force=force)
