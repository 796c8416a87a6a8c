"""A simulated BMC on loopback whose watts, temperature and fan speed are read from files."""

import subprocess

from tests.lab.bmc import prepare_bmc

# By file: the sensor's name, its IPMI type and unit, and what one step of its raw byte is worth
SENSORS = {"celsius": ("CPU Temp", 1, 1, 1), "rpm": ("Fan1", 4, 18, 100), "watts": ("Pwr Consumption", 11, 6, 4)}


def set_sensor(folder, kind, value):
    (folder / "new").write_text(f"{value}\n")
    (folder / "new").replace(folder / kind)


def start_metered_bmc(folder, port, poll_ms=50):
    command = prepare_bmc(folder / "bmc", "127.0.0.1", port, f"{port:032x}", ":")
    (folder / "power").write_text("1\n")
    lines = ["mc_setbmc 0x20", "mc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02"]
    for number, (kind, (name, sensor_type, unit, step)) in enumerate(SENSORS.items(), start=1):
        set_sensor(folder, kind, {"celsius": 42, "rpm": 5400, "watts": 120}[kind])
        body = [0x20, 0, number, 7, 1, 0x41, 0x43, sensor_type, 1, *[0] * 7, unit, 0, 0, step, *[0] * 9, 0xFF]
        body += [*[0] * 12, 0xC0 + len(name), *name.encode()]
        lines += [
            f'sensor_add 0x20 0 {number} {sensor_type} 1 poll {poll_ms} file "{folder / kind}" div={step}',
            f"sensor_set_event_support 0x20 0 {number} enable scanning none" + f" {'0' * 15}" * 4,
            "main_sdr_add 0x20 " + " ".join(map(hex, [number, 0, 0x51, 1, len(body), *body])),
        ]
    (folder / "bmc/node.emu").write_text("\n".join([*lines, "mc_enable 0x20\n"]))
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
