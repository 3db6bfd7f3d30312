"""Against a real S3-compatible server on loopback."""

import subprocess
import sys
from pathlib import Path

import httpx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from pyarrow.fs import FileSelector, S3FileSystem

import offby
from helpers import assert_same_tables, cli, eventually, free_port, sample
from offby.config.settings import Config
from offby.reading.listing import list_files
from offby.storage import redact

SECRET = "hunter2secret"


@pytest.fixture(scope="module")
def s3():
    port = free_port()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)], **quiet) as server:

        def answers():
            try:
                return httpx.put(f"http://127.0.0.1:{port}/bucket", trust_env=False).is_success
            except httpx.HTTPError:
                return False

        try:
            eventually(answers)
            store = S3FileSystem(
                access_key="tester",
                secret_key=SECRET,
                endpoint_override=f"127.0.0.1:{port}",
                scheme="http",
                region="us-east-1",
            )
            yield (
                store,
                lambda path: (
                    f"s3://tester:{SECRET}@bucket/{path}?endpoint_override=127.0.0.1:{port}&scheme=http&region=us-east-1"
                ),
            )
        finally:
            server.terminate()


def test_input_and_output_on_s3_and_no_credential_in_either(s3):
    store, url = s3
    frame = sample()
    for region, part in frame.groupby("region"):
        pq.write_table(pa.table(part.drop(columns="region")), f"bucket/in/region={region}/p.parquet", filesystem=store)
    outcome = cli("evaluate", url("in"), "--prediction", "a", "--slice", "region", "--out", url("out"))
    assert outcome.code == 0
    assert_same_tables(offby.load(url("out/in")), offby.evaluate(frame, prediction="a", slices=["region"]))
    refusal = cli("evaluate", url("in"), "--prediction", "none")
    assert "s3://bucket/in/region=east/p.parquet" in refusal.err
    stored = [
        store.open_input_stream(f.path).read()
        for f in store.get_file_info(FileSelector("bucket/out", recursive=True))
        if f.is_file
    ]
    assert not any(SECRET.encode() in each for each in [*stored, (outcome.out + outcome.err + refusal.err).encode()])
    assert not list(Path().iterdir())

    store.delete_file(f"{offby.load(url('out/in')).record['path'].removeprefix('s3://')}/run.json")
    assert offby.history(url("out")).empty


def test_a_delta_table_on_s3(s3):
    store, url = s3
    for rows in (10, 30):
        write_deltalake("table", sample(rows), mode="overwrite", partition_by=["region"])
    for file in filter(Path.is_file, Path("table").rglob("*")):
        with store.open_output_stream(f"bucket/{file}") as stream:
            stream.write(file.read_bytes())
    assert offby.evaluate(url("table"), prediction="a").rows["read"] == 30


def test_an_object_rewritten_within_a_second_at_the_same_size_is_another(s3):
    store, url = s3
    prints = set()
    for content in (b"a", b"b"):
        with store.open_output_stream("bucket/one.csv") as file:
            file.write(content)
        prints.add(list_files(url("one.csv"), Config()).fingerprint)
    assert len(prints) == 2


@pytest.mark.parametrize("url", ["s3://key:se/cr+et@b/p", "s3://token@b/p", "s3://b/p?X-Amz-Signature=abc&x=1"])
def test_redaction(url):
    assert redact(f"Cannot open {url} today") == "Cannot open s3://b/p today"
