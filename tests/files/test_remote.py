"""Files behind URLs, from a server on loopback that also answers as S3 does."""

import bz2
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from traceback import format_exception
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np
import pytest

from stream_topk import InputError, evaluate
from tests.files.sample import FLAT, SETTINGS, counted, expected, make_cases, overall, write

CASES = make_cases()
ROWS = FLAT["json cells"](CASES)


class Store(BaseHTTPRequestHandler):
    def do_GET(self, body=True):
        url = urlsplit(self.path)
        path, query = self.server.root / unquote(url.path).lstrip("/"), parse_qs(url.query)
        if "list-type" in query:
            data = self.listing(path, query.get("prefix", [""])[0])
        elif path.is_file():
            data = path.read_bytes()
        else:
            return self.send_error(404)
        first, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").split("-")
        start = int(first) if first else max(0, len(data) - int(last))
        part = data[start : int(last) + 1 if first and last else None]
        self.send_response(206 if "Range" in self.headers else 200)
        self.send_header("Content-Range", f"bytes {start}-{start + len(part) - 1}/{len(data)}")
        self.send_header("Content-Length", str(len(part)))
        self.send_header("Last-Modified", "Fri, 01 Jan 2027 00:00:00 GMT")
        self.send_header("ETag", '"1"')
        self.end_headers()
        return self.wfile.write(part if body else b"")

    def do_HEAD(self):
        self.do_GET(body=False)

    def listing(self, bucket, prefix):
        keys = {path.relative_to(bucket).as_posix(): path for path in bucket.rglob("*")}
        entries = (
            f"<Contents><Key>{key}</Key><Size>{path.stat().st_size}</Size>"
            "<LastModified>2027-01-01T00:00:00Z</LastModified></Contents>"
            for key, path in sorted(keys.items())
            if path.is_file() and key.startswith(prefix)
        )
        return f"<ListBucketResult>{''.join(entries)}</ListBucketResult>".encode()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def server():
    """One for the module, since Polars keeps its client for each bucket."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Store) as running:
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield running
        running.shutdown()


@pytest.fixture
def url(server, tmp_path, monkeypatch):
    server.root, address = tmp_path, f"http://127.0.0.1:{server.server_port}"
    for name, value in {
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
        "AWS_ENDPOINT_URL": address,
        "AWS_ALLOW_HTTP": "true",
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_EC2_METADATA_DISABLED": "true",
    }.items():
        monkeypatch.setenv(name, value)
    return address


@pytest.mark.parametrize("name", ["a.parquet", "a.csv", "a.xlsx", "a.jsonl.bz2"])
def test_any_format_over_http(tmp_path, url, name):
    path = write(ROWS, tmp_path / name.removesuffix(".bz2"))
    if name.endswith(".bz2"):
        (tmp_path / name).write_bytes(bz2.compress(path.read_bytes(), 1))
    assert counted(evaluate(f"{url}/{name}?signature=1", **SETTINGS)) == expected(CASES)


@pytest.mark.parametrize("name", ["none.parquet", "none.csv"])
def test_an_error_does_not_show_the_signature(url, name):
    with pytest.raises(InputError, match=name) as caught:
        evaluate(f"{url}/{name}?X-Amz-Signature={'secret'.upper()}")
    assert "SECRET" not in "".join(format_exception(caught.value))


def test_a_folder_in_a_store_skips_what_a_local_one_does(tmp_path, url):
    (folder := tmp_path / "bucket/run/_temporary/0").mkdir(parents=True)
    write(ROWS, folder / "a.parquet")
    (folder / "b.parquet").write_bytes(b"PAR1, unfinished")
    (tmp_path / "bucket/run/_committed_1").write_text("{}")
    write(ROWS[:20], tmp_path / "bucket/run/9.parquet")
    write(ROWS[20:], tmp_path / "bucket/run/10.csv")
    for files in ("s3://bucket/run/", "s3://bucket/run/**/*"):
        assert counted(evaluate(files, **SETTINGS)) == expected(CASES)
    assert overall(evaluate("s3://bucket/run/**/*.parquet", k=1), "n") == [20]


def test_what_a_store_cannot_give_is_named(tmp_path, url):
    (tmp_path / "bucket").mkdir()
    np.savez(tmp_path / "bucket/a.npz", scores=[[0.9, 0.1]], label=[0])
    assert overall(evaluate(f"{url}/bucket/a.npz", k=1)) == [1]
    with pytest.raises(InputError, match=r"\.npz files are not supported in an object store"):
        evaluate("s3://bucket/a.npz")
