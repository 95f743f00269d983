"""Keys and passwords in URLs, as they were issued or percent-encoded."""

from base64 import b64decode
from http.server import BaseHTTPRequestHandler
from urllib.parse import quote

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from campaigns import run_job
from loopback import serving
from polsweep.errors import InputError, without_credentials
from polsweep.support.storage import place_of

OPTIONS = "?endpoint_override=127.0.0.1:1&scheme=http&region=us-east-1"


@pytest.fixture(autouse=True, scope="module")
def no_metadata_service():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield


@given(st.text(st.sampled_from('aZ9/+=@:?#&\\" é'), min_size=1), st.booleans())
@example("wJalr/K7MD+bPx==", False)
@example("/starts//with", False)
@example("p@ss@", False)
@example("100%", False)
@example("%2F@abc/", True)
def test_any_s3_secret_reaches_the_client_and_no_text(secret, is_encoded):
    url = f"s3://KEY:{quote(secret, safe='') if is_encoded else secret}@radar/job{OPTIONS}"
    try:
        file = place_of(url) / "file"
    except InputError as error:
        assert "@" in secret and not is_encoded and "%40" in str(error) and "KEY" not in str(error)
        return
    _, (options,) = file._store.__reduce__()
    assert (options["access_key"], options["secret_key"], file._key) == ("KEY", secret, "radar/job/file")
    assert str(file) == "s3://radar/job/file"
    assert place_of(file.url) == place_of(url)  # As `submit` hands it on.


@pytest.mark.parametrize("url", ["s3://KEY:hush@hush/hush@radar/job", "s3://KEY:hush/job", "s3://KEY:hush@"])
def test_an_unclear_url_is_refused_without_being_shown(url):
    with pytest.raises(InputError, match="s3:// URL") as error:
        place_of(url)
    assert "hush" not in str(error.value)


def test_an_at_sign_in_a_folders_name_is_no_secret():
    assert without_credentials(str(place_of("s3://radar/job@2026"))) == "s3://radar/job@2026"
    assert without_credentials("Cannot open S3:/KEY:a/b+c@radar/job") == "Cannot open S3:/radar/job"


def test_a_password_with_any_sign_reaches_the_mlflow_server(tmp_path):
    password, seen = "hu/sh#?@+=", []

    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode())
            self.send_error(404)

    with serving(Refusing) as host, pytest.raises(AssertionError, match="MLflow is behind") as warning:
        run_job(tmp_path, {"tracking.uri": f"http://me:{password}@{host}", "train.epochs": 1}, mlflow=True)
    assert set(seen) == {f"me:{password}"}
    assert "hu/" not in str(warning.value) and "hu%2F" not in str(warning.value)
