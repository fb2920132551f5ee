"""An agent put together from named modules, after mrl (Pitis et al. 2020). docs/modular.md is its manual.

The modules only describe a model of the core, and hook into its run. So an agent trains, resumes and exports
as any model does.
"""

from tf2rl_offpolicy.modular._acting import ActorPolicy, ContinuousActionNoise, EpisodicEval, StandardTrain
from tf2rl_offpolicy.modular._agent import Agent, config_to_agent
from tf2rl_offpolicy.modular._algorithms import DDPG, DQN, SAC, TD3
from tf2rl_offpolicy.modular._config import Config
from tf2rl_offpolicy.modular._envs import EnvModule, Normalizer
from tf2rl_offpolicy.modular._logger import Logger
from tf2rl_offpolicy.modular._module import Experience, FunctionModule, Module
from tf2rl_offpolicy.modular._networks import Actor, Critic, KerasModel
from tf2rl_offpolicy.modular._replay import EntropyPrioritizedOnlineHERBuffer, OnlineHERBuffer
from tf2rl_offpolicy.modular._standard import standard_modules

__all__ = [
    "DDPG",
    "DQN",
    "SAC",
    "TD3",
    "Actor",
    "ActorPolicy",
    "Agent",
    "Config",
    "ContinuousActionNoise",
    "Critic",
    "EntropyPrioritizedOnlineHERBuffer",
    "EnvModule",
    "EpisodicEval",
    "Experience",
    "FunctionModule",
    "KerasModel",
    "Logger",
    "Module",
    "Normalizer",
    "OnlineHERBuffer",
    "StandardTrain",
    "config_to_agent",
    "standard_modules",
]
