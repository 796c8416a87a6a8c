"""net-snmp's snmpd as a PDU, a thermometer or a UPS. Its values are files, so it may run in any network namespace."""

import json
import sys
from pathlib import Path

from tests.power import snmp_values

SNMPD = "/usr/sbin/snmpd"
SECRETS = {"read": "sim-read", "write": "sim-write", "auth": "sim-auth-secret", "privacy": "sim-privacy-secret"}
USER = "gridnap"
UPS_SOURCE, UPS_ON_MAINS, UPS_ON_BATTERY = "1.3.6.1.2.1.33.1.4.1.0", 3, 5
THERMOMETER = "1.3.6.1.4.1.318.1.1.10.2.3.2.1.4.1"
# After 1.3.6.1.4.1: the state with its on and off, the write for on, the write for off, the watts, the label.
# Written apart from the driver's table, so that a slip in one shows.
_MODELS = {
    "apc-rpdu": "318.1.1.12.3.5.1.1.4.N 1 2 318.1.1.12.3.3.1.1.4.N=1 318.1.1.12.3.3.1.1.4.N=2 - 318.1.1.12.3.5.1.1.2.N",
    "apc-rpdu2": "318.1.1.26.9.2.3.1.5.N 2 1 318.1.1.26.9.2.4.1.5.N=1 318.1.1.26.9.2.4.1.5.N=2"
    " 318.1.1.26.9.4.3.1.7.N 318.1.1.26.9.2.3.1.3.N",
    "raritan": "13742.6.4.1.2.1.3.1.N 7 8 13742.6.4.1.2.1.2.1.N=1 13742.6.4.1.2.1.2.1.N=0"
    " 13742.6.5.4.3.1.4.1.N.5 13742.6.3.5.3.1.3.1.N",
    "eaton": "534.6.6.7.6.6.1.2.0.N 1 0 534.6.6.7.6.6.1.4.0.N=0 534.6.6.7.6.6.1.3.0.N=0"
    " 534.6.6.7.6.5.1.3.0.N 534.6.6.7.6.1.1.3.0.N",
    "sentry4": "1718.4.1.8.3.1.1.1.1.N 1 2 1718.4.1.8.5.1.2.1.1.N=1 1718.4.1.8.5.1.2.1.1.N=2"
    " 1718.4.1.8.3.1.7.1.1.N 1718.4.1.8.2.1.3.1.1.N",
    "custom": "99999.1.N 10 20 99999.2.N=11 99999.2.N=21 99999.3.N 99999.4.N",
}


class Snmpd:
    """Run `argv`, in the foreground. Values may be set before and while it runs."""

    def __init__(self, folder, host, port=161):
        self.folder, self.port, self.address = Path(folder), port, f"{host}:{port}"
        (self.folder / "values").mkdir(parents=True)
        self.clear()
        for name, secret in SECRETS.items():
            (self.folder / name).write_text(secret + "\n")
            (self.folder / name).chmod(0o600)
        agent = f"{sys.executable} -I -S {snmp_values.__file__} {self.folder}"
        (self.folder / "snmpd.conf").write_text(
            f"[snmp] persistentDir {self.folder}/persistent\n[snmp] mibs :\n"
            f"rocommunity {SECRETS['read']}\nrwcommunity {SECRETS['write']}\n"
            f"createUser {USER} SHA-256 {SECRETS['auth']} AES {SECRETS['privacy']}\nrwuser {USER} priv\n"
            f"pass_persist .1.3.6.1.4.1 {agent}\npass_persist .1.3.6.1.2.1.33 {agent}\n"
        )
        self.argv = [
            *("env", "MIBS=", f"SNMP_PERSISTENT_DIR={self.folder}/persistent", SNMPD, "-f", "-C", "-r"),
            *("-c", f"{self.folder}/snmpd.conf", "-Lf", f"{self.folder}/log", "-I", "pass_persist,vacm_conf,usmConf"),
            f"udp:{self.address}",
        ]

    def clear(self):
        for file in (self.folder / "values").iterdir():
            file.unlink()
        (self.folder / "effects").write_text("{}")
        (self.folder / "writes").write_text("")

    def login(self, version="2c"):
        """The `snmp` table of the settings."""
        if version == "3":
            files = {f"{name}_password_file": str(self.folder / name) for name in ("auth", "privacy")}
            return {"user": USER, "auth": "sha256", **files}
        files = {"community_file": str(self.folder / "read"), "write_community_file": str(self.folder / "write")}
        return {"version": version, **files}

    def __setitem__(self, oid, value):
        snmp_values.put(self.folder, oid, value)

    def __getitem__(self, oid):
        return snmp_values.get(self.folder, oid)

    @property
    def writes(self):
        return (self.folder / "writes").read_text().splitlines()

    def on_write(self, write, values, run=""):
        """`write` is OID=VALUE. Any write without such an effect is refused."""
        self[write.partition("=")[0]] = -1  # snmpd writes only what it can read
        effects = json.loads((self.folder / "effects").read_text()) | {write: {"values": values, "run": run}}
        (self.folder / "effects").write_text(json.dumps(effects))

    def outlet(self, model, number, watts=None, run_on="", run_off=""):
        """A live outlet. The shell lines run when it is switched, and snmpd waits for them."""
        return SimulatedOutlet(self, model, number, watts, run_on, run_off)


class SimulatedOutlet:
    def __init__(self, agent, model, number, watts, run_on, run_off):
        state, on, off, *oids = _MODELS[model].replace("N", str(number)).split()
        self._agent, self._on, self._off = agent, int(on), int(off)
        self._state, self._write_on, self._write_off, self._watts, self._label = (
            f"1.3.6.1.4.1.{oid}" for oid in (state, *oids)
        )
        self._per_watt = 10 if model == "raritan" else 1
        if model == "raritan":
            agent[f"1.3.6.1.4.1.13742.6.3.5.4.1.7.1.{number}.5"] = 1
        self.set(is_on=True, watts=watts, label=f"Outlet {number}")
        agent.on_write(self._write_on, {self._state: self._on}, run_on)
        agent.on_write(self._write_off, {self._state: self._off} | ({self._watts: 0} if watts else {}), run_off)

    def set(self, is_on=None, watts=None, label=None):
        if is_on is not None:
            self._agent[self._state] = self._on if is_on else self._off
        if watts is not None:
            self._agent[self._watts] = watts * self._per_watt
        if label is not None:
            self._agent[self._label] = label

    def stick(self):
        """From now on it accepts every switch, and does nothing."""
        for write in (self._write_on, self._write_off):
            self._agent.on_write(write, {})

    @property
    def is_on(self):
        return self._agent[self._state] == self._on

    @property
    def switchings(self):
        words = {self._write_on.replace("=", " "): "on", self._write_off.replace("=", " "): "off"}
        return [words[write] for write in self._agent.writes if write in words]
