"""Coverage-guided fuzzing: `python -m tests.robustness.fuzz TARGET [SECONDS]`. Needs atheris."""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["memaudit"]):
    import memaudit.api  # noqa: F401
    from memaudit.images import avml, decoded, foreign, kdump  # noqa: F401
    from tests.robustness.targets import TARGETS

name, seconds = (*sys.argv[1:], "60")[:2]
corpus = Path(tempfile.mkdtemp(prefix=f"memaudit-fuzz-{name}-"))
for number, seed in enumerate(TARGETS[name].seeds()):
    (corpus / str(number)).write_bytes(seed)
limits = [f"-max_total_time={seconds}", "-timeout=20", "-rss_limit_mb=1024"]
atheris.Setup([sys.argv[0], *limits, f"-artifact_prefix={corpus}/", str(corpus)], TARGETS[name].run)
atheris.Fuzz()
