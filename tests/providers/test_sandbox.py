from providers.sandbox import processes


def test_a_machine_is_destroyed_by_any_path_to_its_folder(tmp_path):
    (folder := tmp_path / "machine").mkdir()
    (folder / "boot.sh").touch()
    (link := tmp_path / "link").symlink_to(folder)
    leader = processes.boot(link, 0, "127.0.0.1", 0)
    try:
        assert processes.is_alive(*leader)
        processes.destroy(folder)
        assert not processes.is_alive(*leader)
    finally:
        processes.power_off(link)
