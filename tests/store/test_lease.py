"""A rival's lease arrives between our reading the lease and our changing it."""

import json
import threading

import pytest
from werkzeug import Response

from simnet_dist.errors import InputError, SimnetError
from simnet_dist.store import lock
from tests.store.support import contents, put, refusing_deletions


def lease(token, renewed):
    return json.dumps({"token": token, "host": "other", "pid": 1, "renewed": renewed}).encode()


EXPIRED, RIVAL = lease("dead", 0), lease("rival", 1e12)


@pytest.fixture
def rival_is_quicker(s3, intercept):
    """Put the rival's lease in place just before the next change reaches the store."""
    from moto.s3.models import s3_backends

    arrived = threading.Event()

    def hook(request):
        if request.method in ("PUT", "POST", "DELETE") and not arrived.is_set():
            key = f"{s3.removeprefix('s3://bucket/')}/.lock"
            s3_backends["123456789012"]["aws"].put_object("bucket", key, RIVAL)
            arrived.set()

    def arm():
        intercept(hook)
        return arrived

    return arm


@pytest.mark.parametrize("root", ["s3", "azurelike", "hdfslike"], indirect=True)
def test_an_expired_lease_is_taken_over_held_and_released(root):
    put(f"{root}/.lock", EXPIRED)
    with lock.locked(root) as check:
        check()
        with pytest.raises(InputError, match="Another run is writing"), lock.locked(root):
            pass
    assert not contents(root)


@pytest.mark.parametrize("earlier", [None, EXPIRED], ids=["free", "expired"])
def test_the_slower_of_two_runs_is_refused(s3, rival_is_quicker, earlier):
    if earlier:
        put(f"{s3}/.lock", earlier)
    rival_is_quicker()
    with pytest.raises(InputError, match="Another run is writing"), lock.locked(s3):
        pass
    assert contents(s3) == {".lock": RIVAL}


def test_a_late_renewal_leaves_the_rivals_lease(s3, rival_is_quicker, monkeypatch):
    monkeypatch.setattr(lock, "_RENEW_SECONDS", 0.3)
    with lock.locked(s3) as check:
        assert rival_is_quicker().wait(30)
    assert contents(s3) == {".lock": RIVAL}
    with pytest.raises(SimnetError, match="taken over"):
        check()


def test_a_late_release_leaves_the_rivals_lease(s3, rival_is_quicker):
    with lock.locked(s3):
        arrived = rival_is_quicker()
    assert arrived.is_set()
    assert contents(s3) == {".lock": RIVAL}


def test_a_lease_is_renewed_again_and_again(s3, intercept, monkeypatch):
    monkeypatch.setattr(lock, "_RENEW_SECONDS", 0.05)
    versions, renewed = set(), threading.Event()

    def hook(request):
        versions.add(request.headers.get("If-Match"))
        if len(versions - {None}) >= 3:
            renewed.set()

    intercept(hook)
    with lock.locked(s3):
        assert renewed.wait(10)


def test_a_refused_release_is_reported_but_hides_no_other_error(s3, intercept):
    intercept(refusing_deletions(".lock"))
    with pytest.raises(PermissionError, match="s3:DeleteObject"), lock.locked(f"{s3}/a"):
        pass
    with pytest.raises(ZeroDivisionError), lock.locked(f"{s3}/b"):
        raise ZeroDivisionError


def test_a_refused_lease_is_not_taken_for_a_rival(s3, intercept):
    denied = Response("<Error><Code>AccessDenied</Code></Error>", 403)
    intercept(lambda request: denied if request.method == "PUT" else None)
    with pytest.raises(PermissionError), lock.locked(s3):
        pass
