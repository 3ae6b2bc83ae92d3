"""A folder that cannot be listed is not an empty one."""

import errno
import os

import pytest

from simnet_dist.errors import InputError
from simnet_dist.store import files
from simnet_dist.table.source_files import list_source


@pytest.fixture
def unlistable(tmp_path, write, monkeypatch):
    """Makes two folders of one table each. Listing the one of the given name fails."""

    def make(name, code):
        def scandir(path, real=os.scandir):
            if os.path.basename(path) == name:
                raise OSError(code, os.strerror(code), path)
            return real(path)

        for folder in ("good", name):
            write("x\n1\n", f"{folder}/table.csv")
        monkeypatch.setattr(os, "scandir", scandir)
        return str(tmp_path)

    return make


@pytest.mark.parametrize("pattern", ["", "/*"])
def test_a_failed_listing_loses_no_file(unlistable, pattern):
    folder = unlistable("bad", errno.EIO)
    with pytest.raises(OSError, match="bad"):
        list_source(folder + pattern)
    with pytest.raises(OSError, match="bad"):
        files.list_files(folder)


def test_a_forbidden_folder_is_refused_unless_a_pattern_leaves_it_out(unlistable):
    folder = unlistable("private", errno.EACCES)
    with pytest.raises(InputError, match="permission denied"):
        list_source(folder)
    assert len(list_source(f"{folder}/g*/table.csv")) == 1


def test_the_file_systems_own_folder_is_passed_over(unlistable):
    assert len(list_source(unlistable("lost+found", errno.EACCES))) == 1
