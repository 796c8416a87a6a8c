"""A simulated BMC: OpenIPMI's ipmi_sim, speaking IPMI 1.5 and 2.0."""

IPMI_SIM = "/usr/bin/ipmi_sim"
USER, PASSWORD = "admin", "simsecret"


def write_script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def prepare_bmc(folder, address, port, guid, switch, sensors=()):
    """Returns the command to run. The file `power` beside the folder is its state; `switch` gets on, soft or hard.

    Each sensor is a name, one of celsius, rpm, watts and watt-hours, and a value; None for one that gives no reading.
    """
    (folder / "state").mkdir(parents=True)
    write_script(
        folder / "chassis",
        f"""switch() {{ {switch}; }}
        case "$*" in
            "get power") echo "power:$(cat {folder.parent}/power)" ;;
            "set power 1") switch on ;;
            "set power 0") switch hard ;;
            "set shutdown 1") switch soft ;;
        esac""",
    )
    logins = "".join(f"allowed_auths_{level} md5\n" for level in ("callback", "user", "operator", "admin"))
    (folder / "lan.conf").write_text(
        f"""name "node"
        set_working_mc 0x20
        startlan 1
        addr {address} {port}
        priv_limit admin
        {logins}
        guid {guid}
        endlan
        chassis_control "{folder}/chassis"
        user 2 true "{USER}" "{PASSWORD}" operator 10 md5
        """
    )
    (folder / "node.emu").write_text(
        "mc_setbmc 0x20\nmc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02\n"
        + "".join(_sensor(number, *sensor) for number, sensor in enumerate(sensors, 1))
        + "mc_enable 0x20\n"
    )
    return [IPMI_SIM, "-n", "-c", folder / "lan.conf", "-f", folder / "node.emu", "-s", folder / "state"]


def _sensor(number, name, unit, value):
    kind, unit_code, step = {"celsius": (1, 1, 1), "rpm": (4, 18, 100), "watts": (11, 6, 4)}[
        unit.replace("watt-hours", "watts")
    ]
    record = bytearray(48) + name.encode()  # a full sensor record
    record[:14] = number, 0, 0x51, 1, len(record) - 5, 0x20, 0, number, 7, 1, 0x41, 0x43, kind, 1
    record[21], record[24], record[47] = unit_code, step, 0xC0 | len(name)
    if unit == "watt-hours":
        record[20], record[22] = 0b100, 24  # times hours
    scanning = "no-scanning" if value is None else "scanning"
    return (
        f"sensor_add 0x20 0 {number} {kind} 1\nsensor_set_value 0x20 0 {number} {(value or 0) // step} 0\n"
        f"sensor_set_event_support 0x20 0 {number} enable {scanning} none{' 000000000000000' * 4}\n"
        f"main_sdr_add 0x20 {' '.join(map(hex, record))}\n"
    )
