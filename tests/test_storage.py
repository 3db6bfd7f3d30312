"""What a storage fault is called, against a mock of S3 on loopback that answers as it is told."""

import io
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow.fs import AwsStandardS3RetryStrategy, S3FileSystem

import offby
from helpers import write
from offby.storage import Location, has_credentials, redact

TWO = {"actual": [1.0, 2.0], "prediction": [2.0, 4.0]}


@pytest.fixture
def failing_store(monkeypatch):
    """Serves one parquet file, but answers requests of one method with an error."""
    pq.write_table(pa.table(TWO), content := io.BytesIO())
    failure = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = 200, content.getvalue()
            if self.command == failure["method"]:
                status, body = failure["status"], f"<Error><Code>{failure['code']}</Code></Error>".encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        store = S3FileSystem(
            anonymous=True,
            endpoint_override=f"127.0.0.1:{server.server_port}",
            scheme="http",
            region="us-east-1",
            retry_strategy=AwsStandardS3RetryStrategy(1),  # the default tries for several seconds
        )
        at = Location.at
        monkeypatch.setattr(
            Location, "at", lambda url: Location(store, url[5:], "s3://") if str(url).startswith("s3://") else at(url)
        )
        yield failure
        server.shutdown()


@pytest.mark.parametrize("method", ["HEAD", "GET"])
@pytest.mark.parametrize(
    ("status", "code", "kind", "words"),
    [
        (429, "TooManyRequests", offby.PassingFault, "throttling"),
        (503, "SlowDown", offby.PassingFault, "throttling|cannot be reached"),
        (408, "RequestTimeout", offby.PassingFault, "timed out"),
        (400, "ExpiredToken", offby.PassingFault, "token has expired"),
        (403, "AccessDenied", offby.InputRefused, "no access"),
        (403, "InvalidAccessKeyId", offby.InputRefused, "no access"),
    ],
)
def test_a_storage_fault_is_called_what_it_is(failing_store, method, status, code, kind, words):
    failing_store.update(method=method, status=status, code=code)
    with pytest.raises(kind, match=words) as raised:
        offby.evaluate("s3://bucket/p.parquet")
    assert "damaged" not in str(raised.value)


def test_a_files_name_never_makes_its_damage_a_passing_fault():
    Path("expired timeouts.parquet").write_bytes(b"PAR1 and no more")
    with pytest.raises(offby.InputRefused, match="damaged"):
        offby.evaluate("expired timeouts.parquet")


def test_an_azure_container_is_no_credential():
    url = "abfss://sales@lake.dfs.core.windows.net/p.parquet"
    assert not has_credentials(url)
    assert redact(f"{url}?sig=abc") == url
    assert str(Location(None, "sales", "abfss://", "@lake.dfs.core.windows.net") / "p.parquet") == url
    assert has_credentials(url.replace("sales", "sales:secret"))
    assert "secret" not in redact(url.replace("sales", "sales:secret"))


def test_a_file_url_is_unquoted():
    url = write("week 3/größe 100%.parquet", TWO).absolute().as_uri()
    for each in (url, url.replace("file://", "file://localhost")):
        assert offby.evaluate(each).rows["scored"] == 2
