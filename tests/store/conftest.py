import uuid

import fsspec
import pytest
from fsspec.implementations.arrow import ArrowFSWrapper
from fsspec.implementations.memory import MemoryFileSystem
from pyarrow.fs import LocalFileSystem

from tests.deploy.servers import Store


class HdfsLike(ArrowFSWrapper):
    """HDFS's classes, over a local disk."""

    fsid = "hdfslike"

    def __init__(self, **options):
        super().__init__(LocalFileSystem(), **options)


class AzureLike(MemoryFileSystem):
    """Like adlfs, it publishes a file whatever `autocommit` says, and has no rename."""

    protocol = "azurelike"
    mv = fsspec.AbstractFileSystem.mv

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("azurelike://"))

    def _open(self, path, mode="rb", **options):
        return super()._open(path, mode, **options | {"autocommit": True})


fsspec.register_implementation("hdfslike", HdfsLike, clobber=True)
fsspec.register_implementation("azurelike", AzureLike, clobber=True)


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("input") / "table.csv"
    rows = (f"{i * 37 % 101 / 10},{i * i % 17},{'abc'[i % 3]}\n" for i in range(40))
    path.write_text("size,count,kind\n" + "".join(rows))
    return path


@pytest.fixture(scope="module")
def store(table):
    with Store(table) as started:
        yield started


@pytest.fixture
def s3(store):
    """An empty folder on S3."""
    return f"s3://bucket/{uuid.uuid4().hex}"


@pytest.fixture
def root(request, tmp_path):
    """An empty folder on the kind of file system that the test's parameter names."""
    if request.param == "s3":
        return request.getfixturevalue("s3")
    return str(tmp_path) if request.param == "local" else f"{request.param}://{tmp_path}"


@pytest.fixture
def intercept(store, monkeypatch):
    """Let `hook(request)` see each request to S3 first. It may return a response of its own."""
    from werkzeug import Request

    server = store._server._server
    real = server.app

    def install(hook):
        def app(environ, start_response):
            return (hook(Request(environ)) or real)(environ, start_response)

        monkeypatch.setattr(server, "app", app)

    return install
