import pytest
import zmq.auth

from a2of_stream.cli import main
from a2of_stream.errors import InputError
from a2of_stream.transport import keys, publisher
from a2of_stream.transport.publisher import Publisher, PublisherSettings


@pytest.fixture
def folder(tmp_path):
    keys.make_keys(tmp_path / "keys", ["server", "friend", "stranger"])
    return tmp_path / "keys"


def test_the_command_makes_private_certificates_and_replaces_none(tmp_path, capsys):
    assert main(["keys", "server", "--folder", str(tmp_path)]) == 0
    secret = tmp_path / "server.key_secret"
    assert str(secret) in capsys.readouterr().out and secret.stat().st_mode & 0o777 == 0o600
    pair = zmq.auth.load_certificate(secret)
    assert zmq.auth.load_certificate(tmp_path / "server.key") == (zmq.curve_public(pair[1]), None)
    for name in ("server", "../outside"):
        assert main(["keys", "new", name, "--folder", str(tmp_path)]) == 2
    assert zmq.auth.load_certificate(secret) == pair and len(list(tmp_path.iterdir())) == 2


def test_keys_are_read_as_zeromq_and_editors_save_them(tmp_path):
    for _ in range(50):
        _, path = zmq.auth.create_certificates(tmp_path, "a")
        public, secret = zmq.auth.load_certificate(path)
        path = tmp_path / "a.key_secret"
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
        assert (keys.read_key(path, "public"), keys.read_key(path, "secret")) == (public, secret)


def test_only_listed_clients_get_anything(endpoint, folder, publish, subscribe, numbered):
    server = publish(endpoint, secret_key=folder / "server.key_secret", allowed_clients=folder / "friend.key")
    friend, stranger, misdirected = (
        subscribe(endpoint, server_key=folder / f"{server_name}.key", secret_key=folder / f"{name}.key_secret")
        for server_name, name in [("server", "friend"), ("server", "stranger"), ("stranger", "friend")]
    )
    keyless = subscribe(endpoint)
    server.wait_for_subscriber()
    server.report({})
    server.write(numbered(0))
    assert (friend.receive().image == numbered(0).image).all()
    with pytest.raises(InputError, match="not among the allowed clients"):
        stranger.receive()
    for subscriber in (keyless, misdirected):
        with pytest.raises(TimeoutError, match="do the keys match"):
            subscriber.receive(timeout_s=0.1)
    assert keyless.status is misdirected.status is stranger.status is None


@pytest.mark.parametrize("host", ["*", "0.0.0.0", "[::]", "192.0.2.1", "eth0", "127.0.0.1.example.org"])
def test_an_address_beyond_loopback_needs_keys_or_consent(host, folder, monkeypatch):
    class WouldBind(Exception):
        pass

    def channel(*_):
        raise WouldBind

    monkeypatch.setattr(publisher, "Channel", channel)
    settings = {"endpoint": f"tcp://{host}:5555"}
    with pytest.raises(InputError, match="insecure: true"):
        Publisher(PublisherSettings(**settings))
    with pytest.raises(WouldBind):
        Publisher(PublisherSettings(**settings), insecure=True)
    with pytest.raises(WouldBind):
        Publisher(PublisherSettings(**settings, secret_key=folder / "server.key_secret", allowed_clients=[folder]))


def test_mistakes_with_keys_are_named(folder, tmp_path, publish, subscribe, ipc):
    with pytest.raises(ValueError, match="go together"):
        PublisherSettings(secret_key=folder / "server.key_secret")
    with pytest.raises(InputError, match="holds no secret key"):
        publish(secret_key=folder / "server.key", allowed_clients=folder)
    with pytest.raises(InputError, match="nobody could connect"):
        publish(secret_key=folder / "server.key_secret", allowed_clients=tmp_path)
    with pytest.raises(InputError, match="cannot read the key"):
        subscribe(ipc, server_key=folder / "missing.key", secret_key=folder / "friend.key_secret")
    with pytest.raises(InputError, match="go together"):
        subscribe(ipc, server_key=folder / "server.key")
