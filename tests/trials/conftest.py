"""Each trial runs in a short form, or with --long at full size, when it prints its figures."""

import pytest

from trials.cluster import IMAGES, Cluster, write_tiny_profile


@pytest.fixture
def size(request):
    return lambda short, long: long if request.config.getoption("--long") else short


@pytest.fixture
def report(request, capsys):
    def report(figures):
        with capsys.disabled():
            print(f"\n{request.node.name}: {figures}")

    return report if request.config.getoption("--long") else lambda figures: None


@pytest.fixture(scope="package")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    (folder / "disk").mkdir()
    (folder / "store").symlink_to("disk")  # A trial points it at a small disk.
    tiny = write_tiny_profile(tmp_path_factory.mktemp("tiny"))
    with Cluster(folder, profile=tiny, precision="fp32", store_url=folder / "store") as cluster:
        cluster.job_worker = cluster.open().start("worker", "--jobs")
        alone = cluster.load(clients=1, total=len(IMAGES)).finish()
        cluster.expected = [answer.outcome for answer in alone.answers]
        assert (alone.statuses(), len(set(cluster.expected))) == ({200: len(IMAGES)}, len(IMAGES))
        yield cluster
        cluster.job_worker.kill()


@pytest.fixture
def cluster(running):
    running.wait_until_whole()
    return running


@pytest.fixture
def all_right(running):
    def check(load, allowed=()):
        """Each request has one answer of its own, and it is the one that its image gets from an idle service."""
        assert load.statuses().keys() - set(allowed) == {200}, [a for a in load.answers if a.status != 200][:5]
        assert [a for a in load.answers if a.status == 200 and a.outcome != running.expected[a.image]] == []
        assert len({answer.request_id for answer in load.answers}) == len(load.answers)

    return check
