"""`python -m benchmarks [NAME]...` runs the named benchmarks, or all of them."""

import importlib
import sys

NAMES = (
    "counting", "formats", "containers", "matching", "commands", "owners", "decayed", "reports",
    "privileged", "collectors", "remedies",
)  # fmt: skip

if unknown := set(sys.argv[1:]) - set(NAMES):
    sys.exit(f"no benchmark is named {unknown.pop()}: use {', '.join(NAMES)}")
for name in sys.argv[1:] or NAMES:
    module = importlib.import_module(f"benchmarks.{name}")
    print(f"\n{name}: {module.__doc__.splitlines()[0]}", flush=True)
    module.main()
