"""The daily job's settings. collectors/daily/daily.toml describes each of them."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec.structs import replace

from memaudit.errors import MemauditError
from memaudit.files import read_toml
from memaudit.units import MIB, parse_duration, parse_size

DEFAULT_PATH = Path("/etc/memaudit/daily.toml")


class Settings(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    max_age: str | None = None
    rules: list[str] = []
    secrets: str | None = None
    via: str | None = None
    rate_limit: str = "256MiB"
    start_delay: str | None = None
    seed: str | None = None
    seed_every: str | None = None
    keep_images: Annotated[int, msgspec.Meta(ge=0)] = 0
    metrics_file: str | None = None
    result_file: str | None = None

    def __post_init__(self) -> None:
        self.via = self.via and self.via.strip().lower()
        for name in ("max_age", "start_delay", "seed_every"):
            self.seconds(name)
        if parse_size(self.rate_limit) < MIB:
            raise MemauditError("rate_limit must be at least 1MiB")

    def seconds(self, name: Literal["max_age", "start_delay", "seed_every"]) -> float | None:
        text: str | None = getattr(self, name)
        try:
            return None if text is None else parse_duration(text)
        except MemauditError as error:
            raise MemauditError(f"{name}: {error}") from None


def load_settings(path: Path | None, **overrides: object) -> Settings:
    """Only the default file may be missing. Overrides that are None leave a setting alone."""
    settings = Settings()
    if path or DEFAULT_PATH.exists():
        path = path or DEFAULT_PATH
        settings = _anchored(read_toml(path, Settings), path.absolute().parent)
    given = {name: value for name, value in overrides.items() if value is not None}
    settings = replace(settings, **given)
    if settings.seed_every and not settings.seed:
        raise MemauditError("there is an interval to seed at, but no plan: name one to seed")
    return settings


def _anchored(settings: Settings, folder: Path) -> Settings:
    def file(name: str | None) -> str | None:
        return name and str(folder / Path(name).expanduser())

    def file_or_shipped(name: str) -> str:
        path = folder / Path(name).expanduser()
        return str(path) if path.exists() else name

    return replace(
        settings,
        rules=[file_or_shipped(each) for each in settings.rules],
        seed=settings.seed and file_or_shipped(settings.seed),
        secrets=file(settings.secrets),
        metrics_file=file(settings.metrics_file),
        result_file=file(settings.result_file),
    )
