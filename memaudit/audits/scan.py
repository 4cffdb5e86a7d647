"""The main job: read sources once, name the owners of what is there, and give a verdict."""

from collections.abc import Sequence

from memaudit.audits.conclusion import Conclusion
from memaudit.audits.needles import Needles, Query
from memaudit.audits.reading import NoteMatcher, Reading, read_source
from memaudit.images.source import Source
from memaudit.progress import Progress, silent
from memaudit.result import Result
from memaudit.scanner.engine import Scanner


class Audit:
    """Make it before the event under audit: its memory is then in place and disturbs nothing."""

    def __init__(self, query: Query) -> None:
        self.query = query
        self.needles = Needles(query)
        self._scanner = Scanner([*self.needles.matchers, NoteMatcher()])

    def read(self, source: Source, progress: Progress = silent) -> Reading:
        return read_source(self._scanner, source, progress)

    def begin(self) -> Conclusion:
        return Conclusion(self.query, self.needles)

    def run(self, sources: Sequence[Source], progress: Progress = silent) -> Result:
        conclusion = self.begin()
        for source in sources:
            conclusion.add(self.read(source, progress))
        return conclusion.result()
