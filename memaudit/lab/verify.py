"""`verify --lab`: the command runs in a guest, whose RAM is then read from outside."""

import os
import signal
import sys
from pathlib import Path

import msgspec

from memaudit.audits.control import Control
from memaudit.audits.needles import Query
from memaudit.audits.scan import Audit
from memaudit.audits.verify.canary import delivery_for
from memaudit.audits.verify.session import Request, Session
from memaudit.buffer import LockedBuffer
from memaudit.capture.hypervisor import QemuSource
from memaudit.errors import MemauditError
from memaudit.files import write_all
from memaudit.lab.guest import Guest
from memaudit.lab.spec import GuestSpec
from memaudit.result import Command, Result
from memaudit.units import GIB

_TIME_LIMIT_SECONDS = 3600
_DONE = "\0memaudit has finished\0"


class _Orders(msgspec.Struct):
    """The canary comes as two halves to XOR, so that no file or buffer on the way holds it."""

    command: list[bytes]
    folder: bytes
    how: bytes
    pad: bytes
    masked_canary: bytes
    control_run: str


class _Outcome(msgspec.Struct):
    command: Command | None = None
    doubts: list[str] = []
    error: str | None = None


def verify_in_guest(query: Query, request: Request, how: str | None, append: str) -> Result:
    audit, control = Audit(query), Control()
    canary = request.delivery.canary if request.delivery else b""
    pad = os.urandom(len(canary))
    orders = _Orders(
        command=[os.fsencode(each) for each in request.command],
        folder=bytes(Path.cwd()),
        how=os.fsencode(how or ""),
        pad=pad,
        masked_canary=bytes(a ^ b for a, b in zip(canary, pad, strict=True)),
        control_run=control.series.run,
    )
    program = Path(request.command[0])
    exports = [Path.cwd(), *([program.parent] if program.is_absolute() else [])]
    with Guest(GuestSpec(append=append, memory=GIB, exports=exports)) as guest:
        (guest.shared / "orders").write_bytes(msgspec.json.encode(orders))
        job = guest.spawn([sys.executable, "-m", __name__])
        job.wait_for_output(_DONE, timeout=_TIME_LIMIT_SECONDS)
        guest.qmp("stop")
        write_all(request.output, job.file("err").read_bytes())
        outcome = msgspec.json.decode(job.stdout.removesuffix(_DONE), type=_Outcome)
        if outcome.error:
            raise MemauditError(outcome.error)
        conclusion = audit.begin()
        with QemuSource(guest.qmp_socket) as source:
            reading = audit.read(source)
            conclusion.add(reading)
    conclusion.doubts += outcome.doubts + control.doubts(reading)
    return conclusion.result("the RAM of a throwaway guest (machine scope)", outcome.command)


def _carry_out(orders: _Orders) -> _Outcome:
    os.chdir(orders.folder)
    with LockedBuffer(len(orders.pad)) as canary:
        for index, pair in enumerate(zip(orders.masked_canary, orders.pad, strict=True)):
            canary.view[index] = pair[0] ^ pair[1]
        delivery = delivery_for(os.fsdecode(orders.how), canary.view) if orders.how else None
        request = Request(list(map(os.fsdecode, orders.command)), delivery, output=2)
        session = Session(request, lambda: None, None)
        return _Outcome(session.run(), session.doubts)


def _serve() -> None:
    """In the guest. It stays alive afterwards, because ending would disturb the memory."""
    orders = msgspec.json.decode(Path("/shared/orders").read_bytes(), type=_Orders)
    with Control(orders.control_run).planted_here():
        try:
            outcome = _carry_out(orders)
        except (MemauditError, OSError) as error:
            outcome = _Outcome(error=str(error))
        write_all(1, msgspec.json.encode(outcome) + _DONE.encode())
        signal.pause()


if __name__ == "__main__":
    _serve()
