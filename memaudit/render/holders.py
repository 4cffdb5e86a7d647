"""Owners added up over needles and hosts, and what to do about them first."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from memaudit.history.timeline import host_of
from memaudit.history.trim import stamp_names
from memaudit.render.advice import advice
from memaudit.render.words import KIND_NAMES
from memaudit.result import OwnerKind, Result


@dataclass
class Holder:
    label: str
    kind: OwnerKind
    advice: str | None
    count: int = 0
    sensitive: set[str] = field(default_factory=set)
    """The secrets and rules among what it holds."""
    hosts: set[str] = field(default_factory=set)


def holders(results: Iterable[Result], *, across_hosts: bool = False) -> list[Holder]:
    """Holders of secrets and rule matches first, then the largest."""
    found: dict[tuple[str, OwnerKind], Holder] = {}
    for result in results:
        stamps, host = stamp_names(result), host_of(result)
        for owner in result.owners:
            # Labels hold pids, which mean nothing from one host to the next.
            label = (owner.process or KIND_NAMES[owner.kind]) if across_hosts else owner.label
            if (holder := found.get((label, owner.kind))) is None:
                holder = found[label, owner.kind] = Holder(label, owner.kind, advice(owner))
            holder.count += owner.count
            holder.hosts.add(host)
            if owner.needle not in stamps:
                holder.sensitive.add(owner.needle)
    return sorted(found.values(), key=lambda each: (not each.sensitive, -each.count))


def first_steps(ranked: Iterable[Holder]) -> list[Holder]:
    """The top holder for each of the first three remedies."""
    steps: dict[str, Holder] = {}
    for holder in ranked:
        if holder.advice:
            steps.setdefault(holder.advice, holder)
    return list(steps.values())[:3]
