"""Reading what Stable-Baselines3 2.x has saved, with no PyTorch, and without running any code that a file names."""
