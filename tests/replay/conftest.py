import pytest

from controller.replay.logs.reading import read_log


@pytest.fixture
def read(tmp_path):
    def read_content(*parts, **options):
        content = parts[0] if isinstance(parts[0], bytes) else "".join(f"{part}\n" for part in parts).encode()
        (tmp_path / "log").write_bytes(content)
        return read_log(tmp_path / "log", **options)

    return read_content
