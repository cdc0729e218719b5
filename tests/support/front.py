"""A proxy in front of our server, which makes it behave as a faulty or different one would."""

import requests

from tests.support.servers import Caller
from tests.support.web import StandIn

_PASSED_ON = ("Authorization", "Content-Type", "delta-sharing-capabilities", "Range", "Read-Id")
_PASSED_BACK = ("Delta-Table-Version", "delta-sharing-capabilities")


class Front(StandIn, Caller):
    """`before(request)` may answer by itself or change the request. `after` may change the body.

    The server signs its URLs for the host that it was asked at, so files come through here too.
    """

    def __init__(self, server, before=lambda request: None, after=lambda request, body: body):
        StandIn.__init__(self)
        self.origin = vars(self).pop("url")
        Caller.__init__(self, f"{self.origin}/delta-sharing", server.token, server.folder)
        self._port, self._before, self._after = server.port, before, after

    def answer(self, request):
        request.is_file = "/files/" in request.route
        if answer := self._before(request):
            return answer
        reply = requests.request(
            request.command,
            f"http://127.0.0.1:{self._port}{request.path}",
            headers={name: request.headers.get(name) for name in (*_PASSED_ON, "Host")},
            data=request.body,
        )
        headers = {name: reply.headers[name] for name in _PASSED_BACK if name in reply.headers}
        return reply.status_code, self._after(request, reply.content), headers
