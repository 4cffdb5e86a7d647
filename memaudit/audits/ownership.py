"""Choose how the owners in a source are found."""

from memaudit.audits.needles import Query
from memaudit.audits.reading import Reading
from memaudit.errors import UnavailableError
from memaudit.images.extents import UNPLACED
from memaudit.owners.holdings import OwnerFinder
from memaudit.owners.page_states import OwnersAsRead
from memaudit.owners.ranged import RangedOwners
from memaudit.ranges import Range
from memaudit.result import FREED_OWNER
from memaudit.stamp import CONTROL, Series


def find_owners(reading: Reading, query: Query) -> OwnerFinder:
    source, tally = reading.source, reading.tally
    if not query.owners or (reading.hits.empty and not tally.edge_pieces):
        return RangedOwners()
    if source.pid is not None:
        from memaudit.capture.process import ProcessSource
        from memaudit.owners.live_process import ProcessOwners

        assert isinstance(source, ProcessSource)
        return ProcessOwners(source)
    if source.held:
        return RangedOwners(source.held)
    if source.address_space != "physical" or not tally.note_pages:
        return RangedOwners(notes=["owners are unknown: no Linux kernel was found in it"])
    if not (query.rules or (query.secrets and query.secrets.items)) and _all_in_freed_pages(
        reading
    ):
        return RangedOwners([(Range(0, UNPLACED), FREED_OWNER)])
    from memaudit.kernel.damage import DAMAGE
    from memaudit.kernel.program import open_kernel
    from memaudit.owners.physical import PhysicalOwners

    try:
        kernel = open_kernel(source, tally.note_pages, query.vmlinux)
        source.origin.kernel = kernel.release
        finder = PhysicalOwners(kernel)
        return OwnersAsRead(finder, reading.page_states) if reading.page_states else finder
    except UnavailableError as error:
        reason = str(error)
    except DAMAGE:
        reason = "the kernel's structures are not as expected"
    if source.origin.format.startswith("flat"):
        reason += " (place a raw image with --iomem, and a VM's memory file with --machine)"
    return RangedOwners(notes=[f"owners are unknown: {reason}"])


def _all_in_freed_pages(reading: Reading) -> bool:
    """Known without opening the kernel, which would overwrite some 45 MiB of the evidence.

    A page with no mark is on a CPU's free list, or is a pipe's or a driver's. `ram` stamps pass
    through neither, and a kernel that zeroes what it hands out leaves none in a page it reused.
    """
    if not reading.page_states or reading.page_states.any_hit_in_use:
        return False
    from memaudit.linux.zeroing import current_zeroing

    channels = {Series.from_key(key).channel for key in reading.tally.serials}
    only_ram = channels <= {"ram", CONTROL}
    return only_ram and reading.source.origin.format == "kcore" and bool(current_zeroing().on_alloc)
