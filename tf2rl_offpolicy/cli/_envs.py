"""From ENV on a command line to envs."""

from __future__ import annotations

import dataclasses
import importlib.util
import inspect
import sys
import warnings
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym

from tf2rl_offpolicy._errors import MissingFileError, UsageError, missing_extra, suggest
from tf2rl_offpolicy.envs import DummyVecEnv, Monitor, VecEnv
from tf2rl_offpolicy.envs._atari import make_game
from tf2rl_offpolicy.envs._make import Env, is_atari, make_env
from tf2rl_offpolicy.envs._member import require_gymnasium
from tf2rl_offpolicy.envs._recorder import chain


def _is_found_by_name(file: Path) -> bool:
    """It is not if another module has that name, as when ``v1/rule.py`` is compared with ``v2/rule.py``."""
    spec = None if "." in file.stem else importlib.util.find_spec(file.stem)
    return bool(spec and spec.origin and Path(spec.origin).resolve() == file)


def _import_under_another_name(file: Path) -> ModuleType:
    name = f"{file.stem.replace('.', '_')}_{zlib.crc32(bytes(file)):08x}"
    if name not in sys.modules:
        spec: Any = importlib.util.spec_from_file_location(name, file)
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def _import(module: str, role: str = "env") -> ModuleType:
    file, folder = None, Path.cwd()  # An installed command's sys.path lacks the working folder.
    if module.endswith(".py"):
        if not Path(module).is_file():
            raise MissingFileError(f"There is no file {module}.")
        file = Path(module).resolve()
        folder, module = file.parent, file.stem
    if not module or module.startswith("."):
        raise UsageError(
            f"Name the {role}'s module in full, as in my_package.envs:make or envs/tank.py:make."
        )
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    try:
        if file and not _is_found_by_name(file):
            return _import_under_another_name(file)
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        is_that_module = f"{module}.".startswith(f"{error.name}.")
        fix = (
            "Run from its folder, or give its path, as in envs/tank.py:make."
            if is_that_module
            else "Install that."
        )
        raise UsageError(f"The {role}'s module {module!r} cannot be imported: {error}. {fix}") from None


def resolve(name: str) -> str | Callable[..., Any]:
    """ENV as a Gymnasium id, or as the user's function or class. The module in ``module:name`` is imported."""
    source, colon, last = name.rpartition(":")
    if not colon:
        if name.endswith(".py"):
            raise UsageError(f"Name the function or class that makes the env too, as in {name}:make.")
        return name
    module = _import(source)
    if callable(factory := getattr(module, last, None)):
        return factory
    if not last.isidentifier() or any(spec.name == last for spec in gym.registry.values()):
        return last
    raise _no_such(module, source, last)


def own_function(name: str) -> Callable[..., Any]:
    """The user's function or class ``module:name`` or ``path/file.py:name``."""
    source, _, last = name.rpartition(":")
    if callable(found := getattr(module := _import(source, "function"), last, None)):
        return found
    raise _no_such(module, source, last)


def _no_such(module: ModuleType, source: str, name: str) -> UsageError:
    own = [
        key
        for key, value in vars(module).items()
        if callable(value) and str(getattr(value, "__module__", "")).startswith(module.__name__)
    ]
    return UsageError(f"{source} has no function or class {name!r}. {suggest(name, own) if own else ''}")


def _takes_render_mode(factory: Callable[..., Any]) -> bool:
    parameters = inspect.signature(factory).parameters.values()
    return any(each.name == "render_mode" or each.kind is each.VAR_KEYWORD for each in parameters)


class _EvaluationLimit(gym.wrappers.TimeLimit[Any, Any]):
    """Ends an episode that might otherwise go on for ever, with a warning."""

    def __init__(self, env: Env, limit: int) -> None:
        super().__init__(env, limit)
        self._limit, self._steps = limit, 0

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self._steps = 0
        return super().reset(**kwargs)

    def step(self, action: Any) -> Any:
        result = super().step(action)
        self._steps += 1
        if self._steps == self._limit:
            warnings.warn(
                f"An evaluation episode was cut after {self._limit:,} steps. Give the env a time "
                "limit, or set eval_max_steps higher.",
                stacklevel=1,
            )
        return result


@dataclasses.dataclass(frozen=True)
class EnvMaker:
    """Makes the envs of a run, in this process or in another."""

    name: str
    kwargs: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    eval_max_steps: int | None = None  # None: the env is for training.
    pictures: bool = False  # Whether the env must render, for a video.

    def __call__(self) -> Env:
        kwargs = dict(self.kwargs)
        source = resolve(self.name)
        atari = isinstance(source, str) and is_atari(source)
        if self.pictures and (isinstance(source, str) or _takes_render_mode(source)):
            kwargs["render_mode"] = "rgb_array"
        try:
            if callable(source):
                env = source(**kwargs)
            elif atari:
                env = make_game(source, training=not self.eval_max_steps, **kwargs)
            else:
                env = make_env(source, **kwargs)
        except TypeError as error:
            if "render_mode" in str(error) and self.pictures:
                raise self._cannot_render() from None
            if "argument" not in str(error):
                raise
            cause = str(error).partition(" was raised from")[0]
            raise UsageError(f"env_kwargs {dict(self.kwargs)} do not fit {self.name}: {cause}.") from None
        except gym.error.Error as error:
            raise UsageError(f"The env {self.name!r} cannot be made. {error}") from None
        require_gymnasium(env)
        if self.pictures:
            self._require_pictures(env)
        if self.eval_max_steps and not any(isinstance(layer, Monitor) for layer in chain(env)):
            limited = any(isinstance(layer, gym.wrappers.TimeLimit) for layer in chain(env))
            env = Monitor(env if limited else _EvaluationLimit(env, self.eval_max_steps))
        return env

    def _cannot_render(self) -> UsageError:
        return UsageError(
            f"{self.name} cannot make a video. It needs to take render_mode='rgb_array', and a render method "
            "that then returns a picture."
        )

    def _require_pictures(self, env: Env) -> None:
        if env.render_mode is None and "rgb_array" in env.metadata.get("render_modes", ()):
            env.unwrapped.render_mode = "rgb_array"  # Its factory takes no such argument.
        if env.render_mode != "rgb_array":
            raise self._cannot_render()
        try:
            env.reset(seed=0)
            env.render()
        except NotImplementedError:
            raise self._cannot_render() from None
        except gym.error.DependencyNotInstalled as error:
            raise missing_extra(f"A video of {self.name}", "video") from error
        except Exception as error:
            if not type(error).__module__.startswith(("mujoco", "OpenGL", "glfw")):
                raise
            raise UsageError(
                f"MuJoCo cannot draw here ({error}). Without a display it needs EGL: on Debian, install "
                "libegl1 and libegl-mesa0, and leave MUJOCO_GL unset."
            ) from None

    def vector(self, count: int = 1) -> VecEnv:
        return DummyVecEnv([self] * count)
