"""Remote actors on Dask, in the manner of Ape-X (Horgan et al. 2018, arXiv 1803.00933).

Importing this imports neither Dask nor TensorFlow.
"""

from tf2rl_offpolicy.distributed._actors import Actors

__all__ = ["Actors"]
