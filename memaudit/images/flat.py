"""Images with no header: the offset in the file is the address."""

from collections.abc import Iterator

from memaudit.images.contents import Contents
from memaudit.images.extents import TO_THE_END, Extent
from memaudit.images.source import Source


def layout(contents: Contents, image: Source) -> Iterator[Extent]:
    yield Extent(0, TO_THE_END, 0)
