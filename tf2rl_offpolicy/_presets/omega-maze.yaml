description: OMEGA on the maze, with the settings of mega-maze.
algos: [ddpg]
envs: ["PointMaze-v*"]
extends: mega-maze
settings:
  goal_curiosity: {kind: omega}
# On the published layout; see docs/benchmarks.md.
scores: [{algo: ddpg, env: PointMaze-v0, steps: 200_000, seeds: 3, success_rate: 1.0}]
