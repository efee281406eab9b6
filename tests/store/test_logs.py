import os

import numpy as np
import pytest

from stream_topk.metrics.late.log import Records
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


def gathered(log, offsets, sizes):
    records = Records.blank(np.array(sizes, np.int64))
    log.gather(np.array(offsets, np.int64), records)
    return records.words.tobytes()


@pytest.mark.parametrize("recent_bytes", [0, 300])
@pytest.mark.parametrize("segment_bytes", [97, 4096, 1 << 20])
def test_a_log_reads_like_one_array_through_syncs_trims_and_crashes(
    tmp_path, monkeypatch, segment_bytes, recent_bytes
):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    sizes = {"segment_bytes": segment_bytes, "recent_bytes": recent_bytes}
    random = np.random.default_rng(segment_bytes)
    log, plain, committed = FileLog(tmp_path, "cases", **sizes), np.empty(0, np.uint8), (0, 0)
    for _ in range(40):
        data = random.integers(0, 256, random.integers(150, 150 + segment_bytes // 20), np.uint8)
        assert log.append(data) == len(plain)
        plain = np.concatenate([plain, data])
        words = random.choice([1, 3, 16], random.choice([0, 3, 100]))
        offsets = 8 * random.integers((log.start + 7) // 8, len(plain) // 8 - words + 1)
        expected = (plain[at : at + 8 * size] for at, size in zip(offsets, words, strict=True))
        assert gathered(log, offsets, words) == b"".join(map(bytes, expected))
        start, stop = sorted(random.integers(log.start, len(plain) + 1, 2).tolist())
        assert np.array_equal(log.read(start, stop), plain[start:stop])
        if random.random() < 0.6:
            log.sync(stop)
            if stop >= committed[1] and random.random() < 0.7:
                log.trim(int(random.integers(log.start, start + 1)))
                committed = log.start, stop
                log.discard(log.start)
        if random.random() < 0.2:
            log, plain = FileLog(tmp_path, "cases", **sizes), plain[: committed[1]]
            log.resume(*committed)
        assert not log.damage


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
    (named,) = reopened(tmp_path, 0, 1000).damage
    assert victim.name in named
    assert not reopened(tmp_path, 512, 1000).damage


def test_what_is_cut_from_a_file_in_use_reads_as_zeros(tmp_path):
    log, data = filled(tmp_path)
    log.sync(log.end)
    os.truncate(sorted(tmp_path.iterdir())[1], 10)
    data[266:512] = 0
    assert gathered(log, [264], [2]) == data[264:280].tobytes()
    assert gathered(log, [256, 272], [2, 2]) == data[256:288].tobytes()
    assert np.array_equal(log.read(200, 600), data[200:600])
