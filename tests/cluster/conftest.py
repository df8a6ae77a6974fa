import contextlib
import sys
from pathlib import Path

import pytest
from rigs import Unavailable
from rigs.etcd import Etcd
from rigs.hosts import Hosts

# For the harness. Last, so that this file stays the `conftest` of these tests.
sys.path.append(str(Path(__file__).parent.parent / "python"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    with skipping_if_unavailable():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    with skipping_if_unavailable():
        return (yield)


@contextlib.contextmanager
def skipping_if_unavailable():
    try:
        yield
    except Unavailable as reason:
        pytest.skip(str(reason))


@pytest.fixture
def make_hosts():
    """Makes a rigs.hosts.Hosts that ends with the test."""
    with contextlib.ExitStack() as stack:
        yield lambda count, **options: stack.enter_context(Hosts(count, **options))


@pytest.fixture
def make_etcd(make_hosts, tmp_path):
    """Makes a rigs.etcd.Etcd that ends with the test, before its hosts do."""
    with contextlib.ExitStack() as stack:
        yield lambda hosts, **options: stack.enter_context(Etcd(hosts, tmp_path, **options))
