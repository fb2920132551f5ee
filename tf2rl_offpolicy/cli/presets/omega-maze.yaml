description: OMEGA on the maze, with the settings of mega-maze.
algos: [ddpg]
envs: ["PointMaze-v*"]
extends: mega-maze
settings:
  goal_curiosity: {kind: omega}
