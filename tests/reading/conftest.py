import pytest


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        (path := tmp_path / name).write_text(text, encoding="utf-8")
        return path

    return write
