"""Whom the server answers, and how it starts and stops."""

import json
import re
import signal
import subprocess
import sys
import webbrowser
from urllib.parse import urlsplit

import psutil
import pytest

import tsf
from tests.support.viewing import ask, fetch, serve


@pytest.fixture
def viewer(ds):
    ds.append({"n": 1})
    with serve(ds) as viewer:
        yield viewer


def test_it_listens_on_loopback_with_a_token_of_its_own(viewer, ds):
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/[\w-]{32}/", viewer.url)
    port = urlsplit(viewer.url).port
    ours = [c.laddr for c in psutil.Process().net_connections() if c.status == "LISTEN"]
    assert [address.ip for address in ours if address.port == port] == ["127.0.0.1"]
    with serve(ds) as other:
        assert urlsplit(other.url).path != urlsplit(viewer.url).path


@pytest.mark.parametrize("path", ["", "main.js", "api/overview"])
def test_only_its_own_page_is_answered(viewer, path):
    url, (_, host, token, *_) = viewer.url + path, urlsplit(viewer.url)
    assert fetch(url, Origin=f"http://{host}").status == 200
    assert fetch(url, Host="localhost:9000").status == 200  # As through a tunnel.
    refused = [
        fetch(url.replace(token, "/")),
        fetch(url.replace(token, token[:-2] + "/")),
        fetch(url, Host="example.test"),
        fetch(url, Host="127.0.0.1.example.test"),
        fetch(url, Origin="http://example.test"),
        fetch(url, Origin="http://127.0.0.1:1"),
        fetch(url, Origin="null"),
    ]
    assert {response.status for response in refused} == {403}
    assert not any(token.encode() in response.body for response in refused)


def test_it_only_reads_and_serves_only_the_page(viewer):
    for method in "POST", "PUT", "PATCH", "DELETE":
        assert fetch(viewer.url + "api/overview", method).status == 405
    for name in "routes.py", "../routes.py", "..%2Froutes.py":
        assert fetch(viewer.url + name).status == 404
    assert "default-src 'none'" in fetch(viewer.url).headers["Content-Security-Policy"]


def test_bad_options_are_named(viewer, ds):
    with pytest.raises(tsf.StorageError, match="Cannot listen on port"):
        ds.visualize(port=urlsplit(viewer.url).port, browser=False)
    for name, value in ("port", 70000), ("query_seconds", 0), ("query_memory", "lots"):
        with pytest.raises(ValueError, match=name):
            ds.visualize(browser=False, **{name: value})


def test_it_prints_and_opens_its_address(ds, capsys, monkeypatch):
    opened = []
    monkeypatch.setattr(webbrowser, "open", opened.append)
    with ds.visualize(port=0) as viewer:
        assert capsys.readouterr().out.split() == opened == [viewer.url]
        assert f'<iframe src="{viewer.url}"' in viewer._repr_html_()
        assert ask(viewer, "overview")["count"] == 0
    viewer.wait()
    port = urlsplit(viewer.url).port
    assert port not in [c.laddr.port for c in psutil.Process().net_connections() if not c.raddr]


def test_the_command_prints_its_address_and_ends_on_ctrl_c(local_url):
    with tsf.create(local_url) as ds:
        ds.extend({"n": [1, 2, 3]})
    command = [sys.executable, "-m", "tsf", "view", local_url, "--no-browser", "--port", "0"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A job may ignore it.
    ) as process:
        try:
            url = process.stdout.readline().strip()
            assert json.loads(fetch(url + "api/overview").body)["count"] == 3
            process.send_signal(signal.SIGINT)
            assert (process.communicate(), process.returncode) == (("", ""), 0)
        finally:
            process.kill()
