"""locale: a file that is read without an encoding"""


def name_read_with(folder, encoding):
    (folder / "name.txt").write_bytes("Zoë".encode())
    return (folder / "name.txt").read_text(encoding)


def test_flaky(tmp_path):
    assert name_read_with(tmp_path, None) == "Zoë"


def test_healthy(tmp_path):
    assert name_read_with(tmp_path, "utf-8") == "Zoë"
