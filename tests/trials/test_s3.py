"""The store on a real S3 server."""

import io
import json
from types import SimpleNamespace

import pytest
import s3fs

from pixrinse.workers.store.files import Store, StoreUnavailable
from trials.cluster import answers
from trials.test_store import whole

from services import ADMIN, eventually, free_port, problem, program


@pytest.fixture(scope="module")
def s3(running, tmp_path_factory):
    """SeaweedFS, with a bucket and two made-up users, of whom `reader` may not write or delete."""
    folder = tmp_path_factory.mktemp("s3")
    identities = [
        {"name": name, "credentials": [{"accessKey": name, "secretKey": name}], "actions": actions}
        for name, actions in {"test": ["Admin"], "reader": ["Read", "List"]}.items()
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    ports = {
        f"{part}.port{grpc}": free_port() for part in ("master", "volume", "filer", "s3") for grpc in ("", ".grpc")
    }
    options = ports | {
        "dir": folder,
        "ip": "127.0.0.1",
        "master.telemetry": "false",
        "master.raftHashicorp": "true",
        "master.electionTimeout": "1s",
        "master.volumeSizeLimitMB": 16,
        "volume.preStopSeconds": 0,
        "volume.minFreeSpace": 0,
        "s3.config": folder / "s3.json",
        "s3.port.iceberg": 0,
    }
    server = running.spawn([program("weed"), "server", "-s3", *(f"-{name}={value}" for name, value in options.items())])
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    eventually(lambda: server.wait_for("") and answers(f"{endpoint}/healthz"), 120)
    bucket = s3fs.S3FileSystem(key="test", secret="test", endpoint_url=endpoint, use_listings_cache=False)
    bucket.mkdir("trials")
    yield SimpleNamespace(server=server, endpoint=endpoint, bucket=bucket)
    server.kill()


def credentials(s3, user="test"):
    return {
        "AWS_ENDPOINT_URL": s3.endpoint,
        "AWS_ACCESS_KEY_ID": user,
        "AWS_SECRET_ACCESS_KEY": user,
        "AWS_MAX_ATTEMPTS": "1",
    }


@pytest.fixture
def store_of(s3, monkeypatch, tmp_path):
    def store_of(user):
        s3fs.S3FileSystem.clear_instance_cache()
        for name, value in credentials(s3, user).items():
            monkeypatch.setenv(name, value)
        store = Store(f"s3://trials/{tmp_path.name}")
        store.names("")  # It reads the variables at its first call.
        return store

    return store_of


@pytest.mark.parametrize("name", ["folder", "folder/file"])
def test_a_refused_delete_is_an_error(store_of, name):
    owner, reader = store_of("test"), store_of("reader")
    owner.write("folder/file", b"kept")
    owner.write("folder/file-2", b"kept")
    with pytest.raises(StoreUnavailable):
        reader.remove(name)
    assert reader.read("folder/file") == b"kept"
    owner.remove(name)
    assert owner.names("folder") == ([] if name == "folder" else ["file-2"])


def test_an_upload_that_fails_part_way_changes_nothing(store_of, s3):
    class Failing(io.BytesIO):
        def read(self, size):
            if self.tell():
                raise OSError("The source has failed.")
            return super().read(size)

    store = store_of("test")
    store.write("old", io.BytesIO(b"whole"))
    for name in ("old", "new"):
        with pytest.raises(StoreUnavailable):
            store.write(name, Failing(bytes(2**20)))
    assert (store.names(""), store.read("old")) == (["old"], b"whole")
    assert s3.bucket.list_multipart_uploads("trials") == []


def test_s3_serves_as_the_store(cluster, s3, tmp_path, size, request):
    settings = credentials(s3) | {
        "store_url": "s3://trials/store",
        "redis_url": f"{cluster.settings['redis_url']}/1",  # Apart from the job worker on the folder.
    }
    started = [cluster.start("gateway", home=tmp_path / name, **settings) for name in "ab"]
    started.append(cluster.start("worker", "--jobs", **settings))
    for process in started:
        request.addfinalizer(process.kill)
    http = cluster.client(*started[:2], ready=False)
    http.headers.update(ADMIN)
    path = cluster.submit(http=http)
    assert whole(cluster, path, http) == whole(cluster, cluster.submit())
    [dataset] = http.get("/admin/datasets").json()
    eventually(lambda: not s3.bucket.find("trials/store/pending"))
    for thing in (path, f"/admin/datasets/{dataset['id']}"):
        assert http.delete(thing).status_code == 204
        problem(http.get(thing), 404, "not_found")
    assert [name for name in s3.bucket.find("trials") if name.startswith("trials/store/")] == []
    if size(False, True):  # The client retries for several seconds.
        s3.server.kill()
        problem(http.get("/admin/datasets"), 503, "store_unavailable")
        started[-1].wait_for("will be tried again")
