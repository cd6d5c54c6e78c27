"""Compiled pipelines outlive the process, and no state of their folder harms a run."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from runtime_support import check_affine, counters, create_session, in_child, register

pytestmark = pytest.mark.skipif(sys.platform == "darwin", reason="Metal has its own cache")


def run_and_count(from_disk):
    devices = register()[:1]
    check_affine(create_session(devices))
    assert from_disk is None or counters(devices[0])["pipelines_from_disk"] == from_disk


def run_with(folder, from_disk):
    in_child(run_and_count, from_disk, env={"FUSELAGE_CACHE_DIR": str(folder)})


def test_concurrent_writers_leave_one_whole_entry(tmp_path):
    with ThreadPoolExecutor() as pool:
        list(pool.map(run_with, [tmp_path / "new földer"] * 3, [None] * 3))
    assert len(list((tmp_path / "new földer").iterdir())) == 1
    run_with(tmp_path / "new földer", from_disk=1)


def test_a_damaged_entry_is_rebuilt(tmp_path):
    run_with(tmp_path, from_disk=0)
    (entry,) = tmp_path.iterdir()
    whole = entry.read_bytes()
    for damaged in (whole[:-1], whole[:-1] + bytes([whole[-1] ^ 1]), b""):
        entry.write_bytes(damaged)
        run_with(tmp_path, from_disk=0)
    run_with(tmp_path, from_disk=1)


def test_only_old_entries_are_removed_from_a_full_folder(tmp_path):
    for name in ("old.fuselage", "other.bin"):
        (tmp_path / name).touch()
        os.truncate(tmp_path / name, 300 << 20)
        os.utime(tmp_path / name, (1, 1))
    run_with(tmp_path, from_disk=0)
    assert not (tmp_path / "old.fuselage").exists()
    assert (tmp_path / "other.bin").exists()
    run_with(tmp_path, from_disk=1)


def test_runs_work_where_the_folder_cannot_be_made(tmp_path):
    (tmp_path / "file").touch()
    run_with(tmp_path / "file" / "below", from_disk=0)
