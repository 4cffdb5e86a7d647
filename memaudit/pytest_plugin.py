"""The `assert_no_trace` fixture. pytest loads this in every project, so it imports little."""

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from memaudit.result import Result


@pytest.fixture
def assert_no_trace() -> Callable[..., "Result"]:
    """Fails unless a command (a list) or a running process (a pid) is proven clean.

    Takes the keywords of `memaudit.verify` for a command, and of `memaudit.scan` for a pid.
    """

    def check(target: int | Sequence[str | os.PathLike[str]], **options: Any) -> "Result":
        from memaudit import api
        from memaudit.errors import explain

        if not any(options.get(name) for name in ("canary", "secrets", "rules")):
            pytest.fail("say what to look for: canary=, secrets= or rules=", pytrace=False)
        try:
            result = (
                api.scan(pid=target, **options)
                if isinstance(target, int)
                else api.verify(target, **options)
            )
        except Exception as error:
            lines = [explain(error)]
        else:
            if result.verdict == "clean":
                return result
            holders = (f"{each.needle}: {each.count} in {each.label}" for each in result.owners)
            lines = [result.verdict, *holders, *result.doubts]
        # A traceback would print the test's arguments, and the secret with them.
        pytest.fail("\n".join(lines), pytrace=False)

    return check
