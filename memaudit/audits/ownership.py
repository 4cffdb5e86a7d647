"""Choose how the owners in a source are found."""

from memaudit.audits.needles import Query
from memaudit.audits.reading import Reading
from memaudit.errors import UnavailableError
from memaudit.owners.holdings import OwnerFinder
from memaudit.owners.page_states import OwnersAsRead
from memaudit.owners.ranged import RangedOwners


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
