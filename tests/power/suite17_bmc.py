"""pyghmi's BMC, altered to cipher suite 17 and given DCMI, which ipmi_sim lacks. Arguments: a port and a folder.

The files `power`, `watts` (empty: not measuring) and `acpi` in the folder are its state.
"""

import hashlib
import hmac
import sys
import types
from pathlib import Path

from pyghmi.ipmi import bmc
from pyghmi.ipmi.private import serversession

USER, PASSWORD = "admin", "simsecret"
_AUTH_SHA256, _INTEGRITY_SHA256_128 = 3, 4


class Session(serversession.ServerSession):
    def create_open_session_response(self, request):
        response = super().create_open_session_response(request)
        self.currhashlen = 16
        response[16], response[24] = _AUTH_SHA256, _INTEGRITY_SHA256_128
        if (request[12], request[20]) != (_AUTH_SHA256, _INTEGRITY_SHA256_128):
            response[1] = 0x11  # no cipher suite matches
            return response[:8]
        return response

    def send_payload(self, payload=(), payload_type=None, **options):
        if payload_type == serversession.constants.payload_types["rakp4"]:  # pyghmi cuts its check value at 12 bytes
            payload = (
                payload[:8]
                + hmac.digest(self.sik, bytes(self.Rm + self.managedsessionid + self.uuiddata), "sha256")[:16]
            )
        super().send_payload(payload, payload_type, **options)


class Bmc(bmc.Bmc):
    folder = Path()

    def get_power_state(self):
        return (self.folder / "power").read_text()

    def power_on(self):
        (self.folder / "power").write_text("on")

    def power_shutdown(self):
        (self.folder / "power").write_text("off")

    def handle_raw_request(self, request, session):
        command = request["netfn"], request["command"]
        if command == (0x2C, 0x02):
            watts = (self.folder / "watts").read_text()
            figures = int(watts or 0).to_bytes(2, "little") + bytes(14)
            session.send_ipmi_response(data=[0xDC, *figures, 0x40 if watts else 0])
        elif command == (0x06, 0x07):
            session.send_ipmi_response(data=[int((self.folder / "acpi").read_text()), 0])
        else:
            super().handle_raw_request(request, session)


if __name__ == "__main__":
    serversession.hashlib = types.SimpleNamespace(sha1=hashlib.sha256)
    serversession.ServerSession = Session
    Bmc.folder = Path(sys.argv[2])
    Bmc({USER: PASSWORD}, port=int(sys.argv[1]), address="127.0.0.1").listen()
