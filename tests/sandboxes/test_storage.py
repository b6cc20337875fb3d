from pathlib import Path

import pytest

from repairer_sandboxes.protocol import Storage


@pytest.mark.parametrize(
    "root, links, volume, temporary",
    [
        ("/home/ann/shop", [], "/home", "/home/repairer-tmp"),
        ("/home/ann/work/shop", ["/home/ann/bin/python"], "/home/ann/work", None),
        ("/home/ann/shop", ["/home/ann/bin/python"], "/home/ann/shop", "/tmp"),
        ("/usr/src/shop", [], "/usr/src/shop", "/tmp"),
        ("/etc/apps/shop", [], "/etc/apps", None),
        ("/tmp/work/shop", [], "/tmp", "/tmp"),
    ],
)
def test_the_projects_file_system_hides_nothing(root, links, volume, temporary):
    storage = Storage.on_host(root, [Path("/usr")], [Path(link) for link in links])
    assert storage.volume == Path(volume)
    assert storage.temporary == (temporary or f"{volume}/repairer-tmp")
    assert Path(storage.temporary).is_relative_to(storage.scratch[0])


def test_only_directories_that_the_project_shares_with_a_mount_become_writable():
    mounts = [Path("/usr"), Path("/home/ann/.pyenv/3.12"), Path("/home/ann/shop/web/node_modules")]
    shared = Storage.on_host("/home/ann/shop", mounts, []).shared_directories()
    assert list(map(str, shared)) == ["/home/ann/shop/web", "/home/ann/shop", "/home/ann"]
