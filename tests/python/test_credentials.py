"""Where the client finds its keys and its region. Every address here is on loopback."""

import pytest
import s3_server
import treepack
from faulty_proxy import OTHER_REGION


def test_no_error_shows_a_credential(bucket, proxy, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "dummy-session-token")
    proxy.choose = lambda _: "403"
    with_password = bucket.replace("//", f"//{s3_server.KEY}:{s3_server.SECRET}@")
    for url in (bucket, with_password, f"{bucket}/a?X-Amz-Signature={s3_server.SECRET}&"):
        for call in (
            lambda url: treepack.load(f"{url}/a.json"),
            lambda url: treepack.save(f"{url}/a.json", 1),
            lambda url: treepack.save(f"{url}/a.json", object()),
            lambda url: treepack.CheckpointReader(url).steps(),
            lambda url: treepack.CheckpointManager(url),
            lambda url: list(treepack.Dataset(url)),
        ):
            with pytest.raises((PermissionError, treepack.Error)) as caught:
                call(url)
            assert "dummy" not in f"{caught.value} {caught.value.args} {vars(caught.value)}"


@pytest.fixture
def aws(proxy, tmp_path, monkeypatch):
    """The folder ~/.aws of a user who has set nothing else, but the endpoint."""
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "REGION", "CONFIG_FILE", "SHARED_CREDENTIALS_FILE"):
        monkeypatch.delenv(f"AWS_{name}")
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", f"http://127.0.0.1:{proxy.server_port}")
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".aws").mkdir()
    return tmp_path / ".aws"


def section(title, secret=s3_server.SECRET):
    return f"[{title}]\n# A comment\naws_access_key_id = {s3_server.KEY}\naws_secret_access_key={secret}\n"


def region_of(request):
    return request.headers["Authorization"].split("/")[2]


def test_profiles_give_the_keys_and_the_region(bucket, proxy, aws, monkeypatch):
    (aws / "credentials").write_text(section("default") + section("wrong", "other") + section("work"))
    (aws / "config").write_text(
        "[profile work]\nregion = ap-south-1\ncredential_process = false\ns3 =\n  max_queue_size = 10\n"
    )
    treepack.save(f"{bucket}/a.json", 1)
    monkeypatch.setenv("AWS_PROFILE", "work")
    assert treepack.load(f"{bucket}/a.json") == 1
    assert region_of(proxy.requests[-1]) == "ap-south-1"
    monkeypatch.setenv("AWS_PROFILE", "wrong")
    with pytest.raises(PermissionError):
        treepack.load(f"{bucket}/a.json")


def test_a_profile_that_cannot_be_used_says_why(bucket, aws, monkeypatch):
    (aws / "config").write_text(
        "[profile single]\nsso_session = work\n[profile run]\ncredential_process = false\n"
    )
    for profile, words in [
        ("single", "`sso_session`"),
        ("run", "export-credentials"),
        ("none", "no AWS profile"),
    ]:
        monkeypatch.setenv("AWS_PROFILE", profile)
        with pytest.raises(OSError, match=words):
            treepack.CheckpointReader(bucket).restore()


def test_a_manager_keeps_its_client_and_takes_renewed_keys(bucket, aws, proxy, monkeypatch):
    (aws / "credentials").write_text(section("default") + "aws_session_token = old\n")
    proxy.choose = lambda request: "403" if request.headers["x-amz-security-token"] else None
    with pytest.raises(PermissionError):
        treepack.CheckpointManager(bucket)

    def renew(request):
        (aws / "credentials").write_text(section("default"))
        return "403" if request.headers["x-amz-security-token"] else None

    proxy.choose = renew
    with treepack.CheckpointManager(bucket) as manager:
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "set for another library")
        manager.save(1, "one")
        assert manager.restore().tree == "one"


def test_the_buckets_own_region_is_found(bucket, proxy):
    proxy.choose = lambda request: None if region_of(request) == OTHER_REGION else "moved"
    with treepack.CheckpointManager(bucket) as manager:
        manager.save(1, "one")
        assert manager.restore().tree == "one"
    assert sum(request.status is None for request in proxy.requests) == 1


def test_a_404_for_the_credentials_is_not_a_missing_checkpoint(bucket, aws, proxy, monkeypatch):
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
    proxy.choose = lambda _: "404"
    for call in (
        lambda: treepack.CheckpointReader(bucket).restore(),
        lambda: treepack.load(f"{bucket}/a.json"),
    ):
        with pytest.raises(PermissionError, match="there are no credentials"):
            call()
    assert all(request.path.startswith("/latest/") for request in proxy.requests)
