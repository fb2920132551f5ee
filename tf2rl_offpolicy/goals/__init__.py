"""Goal-conditioned learning: curiosity that chooses goals, the densities behind it, and wrappers for goal envs."""

from tf2rl_offpolicy.goals._curiosity import AchievedGoalCuriosity, CuriosityAlphaMixtureModule
from tf2rl_offpolicy.goals._densities import (
    FlowDensity,
    RandomNetworkDensity,
    RawJointKernelDensity,
    RawKernelDensity,
)
from tf2rl_offpolicy.goals._scores import (
    DensityAchievedGoalCuriosity,
    EntropyGainScoringGoalCuriosity,
    QAchievedGoalCuriosity,
    SuccessAchievedGoalCuriosity,
)
from tf2rl_offpolicy.goals._success import GoalSuccessPredictor
from tf2rl_offpolicy.goals._wrappers import FirstVisitDoneWrapper, ReturnAndObsWrapper, SelfPlayWrapper

__all__ = [
    "AchievedGoalCuriosity",
    "CuriosityAlphaMixtureModule",
    "DensityAchievedGoalCuriosity",
    "EntropyGainScoringGoalCuriosity",
    "FirstVisitDoneWrapper",
    "FlowDensity",
    "GoalSuccessPredictor",
    "QAchievedGoalCuriosity",
    "RandomNetworkDensity",
    "RawJointKernelDensity",
    "RawKernelDensity",
    "ReturnAndObsWrapper",
    "SelfPlayWrapper",
    "SuccessAchievedGoalCuriosity",
]
