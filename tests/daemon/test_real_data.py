"""Real model outputs, through a real socket, to the published file of a daemon process."""

import numpy as np
import polars as pl

from stream_topk import Producer
from tests.daemons import PATIENCE, Daemon

HITS = {
    ("cifar10", "all"): [9294, 9899, 9974],
    ("molecules", "all"): [1639, 2448, 2686],
    ("molecules", "<=19"): [1240, 1824, 1980],
    ("molecules", ">19"): [399, 624, 706],
    ("long_lists", "all"): [27, 55, 64],
    ("next_token", "english"): [1732, 2807, 3240],
    ("next_token", "german"): [1192, 2000, 2401],
}


def test_the_published_snapshot_has_the_known_answers(real_data, tmp_path):
    with Daemon(tmp_path, "--ties", "first", "--bins", "heavy_atoms=19") as daemon:
        scores, labels = (np.load(real_data / "cifar10" / f"{n}.npy") for n in ("scores", "labels"))
        with Producer(daemon.address, stream="cifar10", timeout=PATIENCE) as producer:
            for start in range(0, len(labels), 64):
                producer.send(scores[start : start + 64], labels[start : start + 64])
        for name in ("molecules", "long_lists", "next_token"):
            with Producer(daemon.address, stream=name, timeout=PATIENCE) as producer:
                for part in pl.read_parquet(real_data / f"{name}.parquet").iter_slices(500):
                    by = {key: part[key] for key in ("heavy_atoms", "language") if key in part}
                    producer.send(
                        part["scores"], part["label"], candidates=part["candidates"], by=by
                    )
        snapshot = daemon.wait_for_cases(12_000, stream="next_token")
        assert daemon.json() == snapshot.to_dicts()
        assert daemon.stop() == 0
    for (stream, stratum), hits in HITS.items():
        assert (
            snapshot.filter(stream=stream, window="all", stratum=stratum)["hits"].to_list() == hits
        )
    assert snapshot.filter(stream="molecules", window="all", by="all")["absent"][0] == 4275
