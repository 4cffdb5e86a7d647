"""The kernel stacks of threads, and the dead ones that each CPU keeps for reuse."""

from collections.abc import Iterator

from memaudit.kernel.kernel import Kernel
from memaudit.owners.claims import Claim
from memaudit.owners.tasks import Tasks, held_by
from memaudit.ranges import PAGE_SIZE
from memaudit.result import Owner

# Debugging options make stacks larger; the rest of such a stack is reported as vmalloc.
_STACK_SIZE = 4 * PAGE_SIZE
_DEAD = Owner(kind="kernel-stack", label="kernel stacks of ended threads", allocated=False)


def stack_claims(kernel: Kernel, tasks: Tasks) -> Iterator[Claim]:
    for process, task in tasks.threads:
        with kernel.damage.tolerated("kernel stack"):
            if stack := int(task.stack):
                thread = f"thread {int(task.pid)}"
                owner = held_by(
                    [process], "kernel-stack", "kernel stack", allocated=True, detail=thread
                )
                yield Claim.of_extents(owner, kernel.memory.extents(stack, _STACK_SIZE))
    if kernel.find_symbol("cached_stacks"):
        for cache in kernel.per_cpu(kernel.program["cached_stacks"].address_of_()):
            with kernel.damage.tolerated("kernel stack"):
                for area in filter(None, cache[0]):
                    yield Claim.of_extents(
                        _DEAD, kernel.memory.extents(int(area.addr), _STACK_SIZE)
                    )
