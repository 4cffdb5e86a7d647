"""Prints the folder to give to `vol -p`."""

from memaudit.volatility import PLUGINS

if __name__ == "__main__":
    print(PLUGINS)
