"""A file on disk: written, synced, read back and deleted."""

from pathlib import Path

from memaudit.channels import scratch
from memaudit.channels.job import Job
from memaudit.units import MIB

DEFAULT_SIZE = 16 * MIB

prepare = scratch.disk_folder


def seed(job: Job, folder: Path) -> str | None:
    descriptor = scratch.write_stamps(job, folder)
    return f"read back from a file in {folder}" if scratch.reads_back(job, descriptor) else None
