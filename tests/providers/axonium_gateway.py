"""An Axonium gateway on loopback: tokens, idempotent replays and a bill.

tests/sdk checks that Axonium's own SDK takes it for the real one.
"""

from dataclasses import replace
from urllib.parse import parse_qsl

from synaptum.providers import Axonium
from tests.providers.server import Server, body

CLIENT_ID, SECRET = "billing-agent", "c0rrect horse+battery"


def problem(kind, status, detail="It went wrong.", headers=None):
    fields = {"type": f"https://errors.example/{kind}", "title": kind, "status": status}
    headers = {"content-type": "application/problem+json", **(headers or {})}
    return body({**fields, "detail": detail, "request_id": "req-7"}, status, headers)


class Gateway(Server):
    def __init__(self, tls=None):
        super().__init__(tls)
        self.token_life = 3600
        self.token_answer = None
        self.issued = 0
        self.valid_tokens = set()
        self.billed = 0
        self._records = {}

    def provider(self, **settings):
        defaults = {"client_id": CLIENT_ID, "client_secret": SECRET, "base_url": self.root}
        return Axonium("m", **defaults | settings)

    @property
    def calls(self):
        return [request for request in self.received if request.path == "/v1/chat/completions"]

    def answer(self, request):
        if request.path == "/oauth2/token":
            return self.token_answer or self._grant(dict(parse_qsl(request.body.decode())))
        if request.path != "/v1/chat/completions":
            return problem("unknown-route", 404)
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        if token not in self.valid_tokens:
            return problem("invalid-token", 401, f"{token} is not known here.")
        return self._chat(request, request.headers.get("idempotency-key"))

    def _grant(self, form):
        wanted = {"grant_type": "client_credentials", "client_id": CLIENT_ID}
        if not (wanted | {"client_secret": SECRET}).items() <= form.items():
            why = f"No client goes with {form.get('client_secret')}."
            return body({"error": "invalid_client", "error_description": why}, 401)
        self.issued += 1
        token = f"granted-{self.issued:04}"
        self.valid_tokens.add(token)
        grant = {"access_token": token, "token_type": "Bearer", "expires_in": self.token_life}
        return body(grant | {"scope": form.get("scope", "inference:read inference:stream")})

    def _chat(self, request, key):
        if key in self._records:
            first_body, answer = self._records[key]
            if first_body != request.body:
                return problem("idempotency-key-reuse", 409)
            replay = {"Idempotent-Replay": "true", "X-Idempotent-Replay-Of": "req-1"}
            return replace(answer, headers=answer.headers | replay, then="end")
        answer = super().answer(request)
        if answer.status == 200:
            self.billed += 1
            if key:
                self._records[key] = request.body, answer
        return answer if answer.then == "end" else replace(answer, chunks=[])
