"""Settings, API keys and where tokens may go."""

import logging
import os

import pytest
from puppet import grey

from pixrinse.app.cli.terminal import token_for
from pixrinse.app.gateway import access
from pixrinse.app.gateway.access import Access, check_bind
from pixrinse.app.gateway.keys import read_keys
from pixrinse.models.errors import SetupError
from pixrinse.workers.runtime.settings import Settings, read_settings

from services import problem, run

KUBERNETES = {
    "PIXRINSE_SERVICE_HOST": "10.0.0.1",
    "PIXRINSE_SERVICE_PORT": "80",
    "PIXRINSE_GATEWAY_SERVICE_PORT_HTTP_API": "80",
    "PIXRINSE_PORT": "tcp://10.0.0.1:80",
    "PIXRINSE_REDIS_PORT": "tcp://10.0.0.2:6379",
    "PIXRINSE_REDIS_PORT_6379_TCP": "tcp://10.0.0.2:6379",
    "PIXRINSE_REDIS_PORT_6379_TCP_ADDR": "10.0.0.2",
}


@pytest.fixture
def read(monkeypatch):
    def read(**variables):
        monkeypatch.setattr(os, "environ", variables)
        return read_settings()

    return read


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("PIXRINSE_API_KEY", "PIXRINSE_API_KEYS."),
        ("pixrinse_admintoken", "PIXRINSE_ADMIN_TOKEN."),
        ("PIXRINSE_REDIS_PORT", "PIXRINSE_REDIS_URL."),
        ("PIXRINSE_PORT", "--port."),
    ],
)
def test_an_unknown_variable_is_refused_with_the_nearest(read, name, advice):
    with pytest.raises(SetupError) as raised:
        read(**{name: "private"})
    message = str(raised.value)
    assert message.startswith(name) and message.endswith(advice) and "private" not in message


def test_the_variables_of_kubernetes_the_tests_and_the_commands_are_allowed(read):
    assert read(**KUBERNETES, PIXRINSE_TEST_DATA="data", PIXRINSE_TOKEN="key", pixrinse_threads="3").threads == 3


def test_a_service_with_a_misspelt_variable_does_not_start(tmp_path):
    result = run("serve", "--port", 0, home=tmp_path, api_key="key")
    assert (result.returncode, "The nearest is PIXRINSE_API_KEYS" in result.stderr) == (1, True)


@pytest.mark.parametrize("login", [":hush/hush", ":4711/hush", "user:4711?hush", ":hush#hush", ":hush[hush"])
@pytest.mark.parametrize("server", ["redis://{}@127.0.0.1:1", "unix://{}@/absent.sock"])
def test_a_redis_password_that_breaks_the_url_is_not_quoted(read, server, login):
    with pytest.raises(SetupError, match="Percent-encode") as raised:
        read(PIXRINSE_REDIS_URL=server.format(login))
    assert "hush" not in str(raised.value) and "4711" not in str(raised.value)


@pytest.mark.parametrize("url", ["redis://:a%2Fb@redis:6379/2?protocol=3", "rediss://u:a@b@[::1]", "unix:///a@b.sock"])
def test_a_sound_redis_url_is_kept(read, url):
    assert read(PIXRINSE_REDIS_URL=url + "\n").redis_url == url


def test_origins_are_written_as_browsers_send_them(read):
    origins = read(PIXRINSE_CORS_ORIGINS="https://App.example:443/, http://localhost:8080").cors_origins
    assert origins == ["https://app.example", "http://localhost:8080"]
    for wrong in ("app.example", "https://app.example/page", "https://*.example"):
        with pytest.raises(SetupError, match="scheme and a host"):
            read(PIXRINSE_CORS_ORIGINS=wrong)


def test_a_key_may_not_be_the_admin_token(tmp_path):
    (tmp_path / "keys").write_text("shop:same")
    for keys, name in [((["other", "same"],), "key-2"), (([], tmp_path / "keys"), "shop")]:
        with pytest.raises(SetupError, match=f"'{name}' is the admin token"):
            Access("same", *keys)


@pytest.mark.parametrize("line", ["shop:k/y==", "shop = k/y==", 'shop: "k/y=="', " shop:k/y==  # Until May"])
def test_a_keys_file_is_read_as_people_type_it(tmp_path, line):
    (tmp_path / "keys").write_text(f"# Keys\r\n\r\n{line}\r\n", "utf-8-sig")
    assert read_keys(tmp_path / "keys") == [("shop", "k/y==")]


@pytest.mark.parametrize(
    "line", ["hush", "hush==", "hush=", "my shop: hush", "admin:hush", "other:key", "hush:", "name,hush", "The hush"]
)
def test_a_bad_line_is_named_and_not_quoted(tmp_path, line):
    (tmp_path / "keys").write_text(f"shop:key\n{line}")
    with pytest.raises(SetupError, match="line 2") as raised:
        read_keys(tmp_path / "keys")
    assert "hush" not in str(raised.value)


def test_named_keys_are_reloaded_and_logged_by_name(start, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(access, "RELOAD_S", 0)
    caplog.set_level(logging.INFO, "pixrinse.requests")
    path = tmp_path / "keys"
    path.write_text("shop:first")
    check_bind("0.0.0.0", Settings(api_keys_file=path))
    service = start(api_keys_file=path)
    service.engine.go.set()

    def admitted():
        calls = {key: {"Authorization": f"Bearer {key}"} for key in ("first", "second", "none")}
        return [
            key for key in calls if service.client.post("/classify", content=grey(1), headers=calls[key]).is_success
        ]

    assert admitted() == ["first"]
    path.write_text("search:second")
    assert admitted() == ["second"]
    path.write_text("broken")
    assert admitted() == ["second"]
    path.unlink()
    assert admitted() == ["second"]
    path.write_text("")
    assert admitted() == []
    problem(service.client.post("/classify", content=grey(1)), 401, "unauthorized")
    logged = {record.fields["caller"] for record in caplog.records if record.message == "request"}
    assert logged == {"shop", "search", "anonymous"}
    assert caplog.text.count("stay in force") == 2


def test_strangers_are_told_apart_by_address_and_in_ipv6_by_network():
    addresses = ["192.0.2.1", "::ffff:192.0.2.1", "192.0.2.2", "2001:db8::1", "2001:db8::2", "2001:db8:0:1::1"]
    accounts = [Access("admin", []).identify(b"", address).account for address in addresses]
    assert [accounts.index(account) for account in accounts] == [0, 0, 2, 3, 3, 5]


def test_tokens_leave_this_machine_only_over_https_and_the_stored_one_never(tmp_path):
    (tmp_path / "admin-token").write_text("stored")
    stored, from_environment = Settings(home=tmp_path), Settings(home=tmp_path, admin_token="set")
    for url in ("http://localhost:8000/", "127.0.0.2:8000", "http://[::1]"):
        assert (token_for(url, stored), token_for(url, from_environment)) == ("stored", "set")
    for url in ("http://localhost.example", "http://localhost:80@other.example", "other.example/localhost"):
        for settings in (stored, from_environment, Settings(home=tmp_path, api_keys="key")):
            assert token_for(url, settings) is None
    assert (token_for("https://other.example", stored), token_for("https://other.example", from_environment)) == (
        None,
        "set",
    )
