"""``python -m tf2rl_offpolicy``."""

from tf2rl_offpolicy.cli import main

if __name__ == "__main__":
    main()
