"""A Redfish service for what sushy-tools lacks: sessions, watts, the new resources, and bad manners."""

import base64
import contextlib
import json
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USER, PASSWORD = "admin", "simsecret"
SYSTEM, CHASSIS, SESSIONS = "/redfish/v1/Systems/1", "/redfish/v1/Chassis/1", "/redfish/v1/SessionService/Sessions"


def link(path):
    return {"@odata.id": path}


class RedfishMock(ThreadingHTTPServer):
    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.server_port}"
        self.socket = tls.wrap_socket(self.socket, server_side=True) if tls else self.socket
        self.broken = set()  # paths that give HTTP 500
        self.answers = lambda method, path: True  # may wait; False hangs up, after a reset has been carried out
        self.takes_basic, self.drips, self.closed = True, None, threading.Event()
        self.sessions, self.logins, self.resets, self.requests, self.redirects = set(), 0, [], [], {}
        self.interruptions = []  # a status, a body and headers for each of the next requests
        self.action = {"target": SYSTEM + "/Reset"}
        self.system = {
            "PowerState": "On",
            "Actions": {"#ComputerSystem.Reset": self.action},
            "Links": {"Chassis": [link(CHASSIS)]},
        }
        self.pages = {
            "/redfish/v1/": {"Systems": link("/redfish/v1/Systems"), "Links": {"Sessions": link(SESSIONS)}},
            "/redfish/v1/Systems": {"Members": [link(SYSTEM)]},
            SYSTEM: self.system,
            CHASSIS: {},
        }
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def add(self, parent, key, document):
        """A list becomes a collection. Returns the new path."""
        path = f"{parent}/{key}"
        if isinstance(document, list):
            self.pages |= {f"{path}/{number}": member for number, member in enumerate(document)}
            document = {"Members": [link(f"{path}/{number}") for number in range(len(document))]}
        self.pages[parent][key], self.pages[path] = link(path), document
        return path

    def server_close(self):
        self.closed.set()
        self.shutdown()
        super().server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _reply(self, status, document=None, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(json.dumps(document or {}).encode())

    def _serve(self):
        mock, token = self.server, self.headers["X-Auth-Token"]
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        mock.requests.append((self.command, self.path))
        basic = "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        is_known = token in mock.sessions or (mock.takes_basic and self.headers["Authorization"] == basic)
        if not mock.answers(self.command, self.path):
            mock.resets += [body["ResetType"]] if "ResetType" in body else []
        elif self.path in mock.broken:
            self._reply(500)
        elif mock.drips:
            with contextlib.suppress(OSError):
                self.wfile.write(mock.drips)
                while not mock.closed.wait(0.02):
                    self.wfile.write(b"x")
        elif mock.interruptions:
            status, document, headers = mock.interruptions.pop(0)
            self._reply(status, document, **headers)
        elif self.path == SESSIONS and body == {"UserName": USER, "Password": PASSWORD}:
            mock.logins += 1
            mock.sessions.add(token := secrets.token_hex())
            self._reply(201, X_Auth_Token=token, Location=f"{mock.url}{SESSIONS}/{token}")
        elif not is_known and self.path != "/redfish/v1/":
            self._reply(401)
        elif self.path in mock.redirects:
            self._reply(307, Location=mock.redirects[self.path])
        elif self.command == "DELETE":
            mock.sessions.remove(self.path.rpartition("/")[2])
            self._reply(200)
        elif self.command == "POST":
            mock.resets.append(body["ResetType"])
            self._reply(200)
        else:
            self._reply(404 if mock.pages.get(self.path) is None else 200, mock.pages.get(self.path))

    do_GET = do_POST = do_DELETE = _serve  # noqa: N815
