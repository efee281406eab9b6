import os

import numpy as np
import pytest

from stream_topk.errors import StoreError
from stream_topk.store.waiting import FileLog


def filled(folder, size=1000):
    log = FileLog(folder, "cases", segment_bytes=256)
    data = np.random.default_rng(0).integers(0, 256, size, np.uint8)
    log.append(data)
    return log, data


def reopened(folder, start, end):
    log = FileLog(folder, "cases", segment_bytes=256)
    log.resume(start, end)
    return log


@pytest.mark.parametrize("segment_bytes", [97, 4096, 1 << 20])
def test_a_log_reads_like_one_array_through_syncs_trims_and_crashes(tmp_path, segment_bytes):
    random = np.random.default_rng(segment_bytes)
    log, plain, committed = FileLog(tmp_path, "cases", segment_bytes), np.empty(0, np.uint8), (0, 0)
    for _ in range(40):
        data = random.integers(0, 256, random.integers(130, 130 + segment_bytes // 20), np.uint8)
        assert log.append(data) == len(plain)
        plain = np.concatenate([plain, data])
        size = int(random.choice([1, 24, 130]))
        offsets = random.integers(log.start, len(plain) - size + 1, random.choice([0, 3, 300]))
        assert np.array_equal(log.gather(offsets, size), plain[offsets[:, None] + np.arange(size)])
        start, stop = sorted(random.integers(log.start, len(plain) + 1, 2).tolist())
        assert np.array_equal(log.read(start, stop), plain[start:stop])
        if random.random() < 0.6:
            log.sync(stop)
            if stop >= committed[1] and random.random() < 0.7:
                log.trim(int(random.integers(log.start, start + 1)))
                committed = log.start, stop
                log.discard(log.start)
        if random.random() < 0.2:
            log, plain = FileLog(tmp_path, "cases", segment_bytes), plain[: committed[1]]
            log.resume(*committed)


def test_trimmed_files_stay_until_they_are_discarded(tmp_path):
    log, _ = filled(tmp_path)
    log.sync(log.end)
    log.trim(600)
    assert len(list(tmp_path.iterdir())) == 4
    log.discard(log.start)
    assert len(list(tmp_path.iterdir())) == 2


def test_a_failed_sync_keeps_the_bytes_for_the_retry(tmp_path, monkeypatch):
    log, data = filled(tmp_path)

    def full(descriptor):
        os.ftruncate(descriptor, 0)
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(OSError, match="No space"):
            log.sync(log.end)
    assert np.array_equal(log.read(0, 1000), data)
    log.sync(log.end)
    assert np.array_equal(reopened(tmp_path, 0, 1000).read(0, 1000), data)


@pytest.mark.parametrize("harm", [os.unlink, lambda path: os.truncate(path, 255)])
def test_a_missing_or_short_file_is_named(tmp_path, harm):
    log, _ = filled(tmp_path)
    log.sync(log.end)
    victim = sorted(tmp_path.iterdir())[1]
    harm(victim)
    with pytest.raises(StoreError, match=victim.name):
        reopened(tmp_path, 0, 1000)
    reopened(tmp_path, 512, 1000)


def test_a_file_cut_short_in_use_never_reads_as_data(tmp_path):
    log, _ = filled(tmp_path)
    log.sync(log.end)
    os.truncate(sorted(tmp_path.iterdir())[1], 10)
    with pytest.raises(StoreError):
        log.gather(np.array([260]), 16)
    with pytest.raises(StoreError):
        log.read(200, 300)
