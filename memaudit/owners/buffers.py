"""What no page's descriptor points to, and so must be found from the processes that use it."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import cached_property, partial

from memaudit.images.source import SeekableSource
from memaudit.kernel.kernel import Kernel
from memaudit.kernel.pages import PageArray
from memaudit.linux.background import in_background
from memaudit.owners.claims import Claim, Layer
from memaudit.owners.graphics import Graphics
from memaudit.owners.pipes import pipe_claims
from memaudit.owners.sockets import Sockets
from memaudit.owners.stacks import stack_claims
from memaudit.owners.tasks import Tasks
from memaudit.owners.terminals import terminal_claims


class Buffers:
    def __init__(self, kernel: Kernel, array: PageArray, tasks: Tasks, graphics: Graphics) -> None:
        self._kernel, self._array, self._tasks, self._graphics = kernel, array, tasks, graphics
        self._get: Callable[[], tuple[Layer, Counter[str]]] = self._find
        self._is_started = False

    def start(self, running: ExitStack) -> None:
        """Begin the search, on another core if the source allows. Ask before `running` closes."""
        source = self._kernel.memory.source
        if not self._is_started and isinstance(source, SeekableSource) and source.may_fork:
            self._get = running.enter_context(in_background(self._find))
        self._is_started = True

    @cached_property
    def layer(self) -> Layer:
        layer, damage = self._get()
        self._kernel.damage.counts |= damage
        return layer

    def _find(self) -> tuple[Layer, Counter[str]]:
        kernel, array, tasks = self._kernel, self._array, self._tasks
        sockets = Sockets(kernel, array, tasks)
        in_use = self._collect(
            partial(pipe_claims, kernel, array, tasks),
            partial(terminal_claims, kernel, tasks),
            partial(stack_claims, kernel, tasks),
            sockets.queued,
            self._graphics.ttm_claims,
        )
        return in_use.over(self._collect(sockets.already_sent)), kernel.damage.counts

    def _collect(self, *finders: Callable[[], Iterable[Claim]]) -> Layer:
        claims: list[Claim] = []
        for find in finders:
            with self._kernel.damage.tolerated("buffer"):
                claims.extend(find())
        return Layer.of(claims)
