"""A simulated BMC: OpenIPMI's ipmi_sim, speaking IPMI 1.5 and 2.0."""

IPMI_SIM = "/usr/bin/ipmi_sim"
USER, PASSWORD = "admin", "simsecret"


def write_script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def prepare_bmc(folder, address, port, guid, switch):
    """Returns the command to run. The file `power` beside the folder is its state; `switch` gets on, soft or hard."""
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
        "mc_setbmc 0x20\nmc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02\nmc_enable 0x20\n"
    )
    return [IPMI_SIM, "-n", "-c", folder / "lan.conf", "-f", folder / "node.emu", "-s", folder / "state"]
