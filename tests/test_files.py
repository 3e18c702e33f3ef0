import pytest

from arraykit.files import replacing


def test_a_file_is_replaced_whole_and_stays_private(tmp_path):
    (path := tmp_path / "secret").write_text("old")
    path.chmod(0o600)
    with pytest.raises(KeyError), replacing(path) as file:
        file.write(b"half")
        raise KeyError
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]
    with replacing(path) as file:
        file.write(b"new")
    assert path.read_text() == "new" and path.stat().st_mode & 0o777 == 0o600
