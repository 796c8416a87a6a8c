"""The Grid Engine lab with its spool in Berkeley DB, which is how Debian sets a cluster up."""

from tests.lab.sge import SgeLab, with_values


class BerkeleyLab(SgeLab):
    def write_files(self):
        super().write_files()
        (database := self.folder / "spool/spooldb").mkdir()
        path = self.folder / "root/default/common/bootstrap"
        spooling = {"spooling_method": "berkeleydb", "spooling_lib": "libspoolb", "spooling_params": database}
        path.write_text(with_values(path.read_text(), **spooling))

    def run(self, line, user=None, host=None, check=True):
        if "/spoolinit classic " in line:
            line = f"{line.split()[0]} berkeleydb libspoolb {self.folder}/spool/spooldb init"
        return super().run(line, user, host, check)
