"""Have a private session, and then look whether it left anything."""

from dataclasses import replace

from memaudit.audits.live import LiveAudit
from memaudit.audits.needles import Query
from memaudit.audits.verify.machine_scope import verify_machine
from memaudit.audits.verify.session import Request
from memaudit.progress import Bar
from memaudit.remedies.private.session import PrivateSession
from memaudit.result import Command, Result


def verify_session(session: PrivateSession, query: Query, request: Request, bar: Bar) -> Result:
    ended: list[Command] = []
    with LiveAudit(query) as live:
        whole_session = replace(request, command=())
        result = verify_machine(
            live, whole_session, lambda: ended.append(session.run(request)), bar
        )
    result.command = ended[0]
    result.add_doubts(session.doubts)
    return result
