import json

import pytest

from skyfare.clouds import CLOUDS, credentials
from skyfare.text import decode

AWS = {"access_key_id": "AKIAEXAMPLE", "secret_access_key": "abc/def+HUSH"}
AZURE = {"tenant_id": "t", "client_id": "c", "client_secret": "x~HUSH", "subscription_id": "s"}
GCP_KEY = {"type": "service_account", "project_id": "p", "client_email": "a@p.example", "private_key": "HUSH"}


@pytest.mark.parametrize(
    ("cloud", "text", "expected"),
    [
        ("aws", "AKIAEXAMPLE abc/def+HUSH\n", AWS),
        ("aws", '{"AccessKey": {"AccessKeyId": "AKIAEXAMPLE", "SecretAccessKey": "abc/def+HUSH"}}', AWS),
        ("aws", "\ufeffAccess key ID,Secret access key\r\nAKIAEXAMPLE,abc/def+HUSH\r\n", AWS),
        ("aws", 'User;Access key ID;Secret access key;Link\nme;"AKIAEXAMPLE";abc/def+HUSH;https://a.example', AWS),
        ("aws", "[default]\r\naws_access_key_id = AKIAEXAMPLE\r\naws_secret_access_key=abc/def+HUSH\r\n", AWS),
        (
            "aws",
            'export AWS_ACCESS_KEY_ID="AKIAEXAMPLE"\nexport AWS_SECRET_ACCESS_KEY=abc/def+HUSH\n'
            "$Env:AWS_SESSION_TOKEN='t=='",
            AWS | {"session_token": "t=="},
        ),
        ("gcp", json.dumps(GCP_KEY, indent=2), {"key": GCP_KEY, "project": "p"}),
        (
            "azure",
            'WARNING: secret\n{"clientId": "c", "clientSecret": "x~HUSH", "tenantId": "t", "subscriptionId": "s"}',
            AZURE,
        ),
        ("lambda", " secret_a.HUSH\n", {"api_key": "secret_a.HUSH"}),
        ("lambda", "api_key = secret_a.HUSH", {"api_key": "secret_a.HUSH"}),
    ],
)
def test_credentials_are_read_as_the_clouds_hand_them_out(cloud, text, expected):
    assert credentials.parse(cloud, text) == expected
    assert credentials.parse(cloud, decode(text.encode("utf-16"))) == expected
    assert credentials.parse(cloud, expected) == expected


@pytest.mark.parametrize(
    ("cloud", "given", "says"),
    [
        ("aws", "HUSH", "not an AWS key"),
        ("aws", {"access_key_id": "A", "secret_access_key": ["HUSH"]}, "secret_access_key holds"),
        ("gcp", json.dumps(GCP_KEY)[:-5], "cut off"),
        ("gcp", json.dumps(GCP_KEY | {"type": "authorized_user"}), "not a service account's key"),
        ("gcp", json.dumps(GCP_KEY | {"private_key": ""}), "no private_key"),
        ("gcp", json.dumps(GCP_KEY | {"project_id": ""}), "--project"),
        ("azure", '{"appId": "c", "password": "HUSH", "tenant": "t"}', "--subscription"),
        ("azure", "", "no tenant_id"),
        ("lambda", "secret\nHUSH", "Copy it again"),
        ("aws", AWS | {"session_token": "HUSH"}, "do not say when they expire"),
        ("aws", AWS | {"session_token": "HUSH", "expires_at": "2020-01-01"}, "expired 2020-01-01 00:00 UTC"),
        ("aws", AWS | {"expires_at": "HUSH"}, "not a time"),
        ("aws", AWS | {"external_id": "HUSH"}, "--role-arn"),
        ("aws", AWS | {"role_arn": "skyfare"}, "written like arn:"),
        ("aws", AWS | {"host_identity": True}, "not both"),
        ("aws", {"host_identity": "false"}, "true or false"),
        ("aws", {"host_identity": True, "expires_at": "2099-01-01"}, "does not expire"),
        ("gcp", json.dumps({"type": "external_account", "credential_source": {"file": "HUSH"}}), "--host-identity"),
        ("gcp", {"key": GCP_KEY, "impersonate": "someone@example.com"}, "a service account's email"),
        ("gcp", {"host_identity": True}, "--project"),
        ("azure", {"host_identity": True}, "--subscription"),
        ("lambda", {"host_identity": True}, "gives its hosts no identity"),
    ],
)
def test_what_cannot_be_used_is_explained_and_never_quoted(cloud, given, says):
    with pytest.raises(credentials.Unusable, match=says) as refusal:
        credentials.accept(cloud, given)
    assert "HUSH" not in str(refusal.value)


def test_existing_credentials_are_found_in_the_order_that_the_clouds_tools_use(tmp_path):
    for name, text in {
        ".aws/credentials": "[default]\naws_access_key_id=A\naws_secret_access_key=50%\n[half]\naws_access_key_id=B",
        ".aws/config": "[profile work]\nsso_session = firm\n[sso-session firm]\nsso_start_url = x",
        ".config/gcloud/application_default_credentials.json": json.dumps(GCP_KEY),
        ".azure/azureProfile.json": "\ufeff"
        + json.dumps({"subscriptions": [{"id": "x"}, {"id": "s", "isDefault": 1, "user": {"name": "c"}}]}),
        ".azure/service_principal_entries.json": '[{"client_id": "c", "tenant": "t", "client_secret": "x~HUSH"}]',
        ".lambda_cloud/lambda_keys": "api_key = k",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    environ = {f"AWS_{name.upper()}": value for name, value in AWS.items()} | {"AWS_PROFILE": "work"}
    found = {cloud: credentials.find(cloud, environ, tmp_path) for cloud in CLOUDS}
    assert {cloud: [each.credentials for each in found[cloud]] for cloud in found if found[cloud]} == {
        "aws": [
            AWS,
            {"profile": "work", "sign_in": "aws sso login"},
            {"access_key_id": "A", "secret_access_key": "50%"},
        ],
        "gcp": [{"key": GCP_KEY, "project": "p"}],
        "azure": [AZURE],
        "lambda": [{"api_key": "k"}],
    }
    assert "HUSH" not in repr(found)
    assert not any(credentials.find(cloud, {}, tmp_path / "nobody") for cloud in CLOUDS)


@pytest.mark.parametrize(
    "text",
    [
        '{"Credentials": {"AccessKeyId": "A", "SecretAccessKey": "S", "SessionToken": "T", '
        '"Expiration": "2099-01-31T19:00:00+01:00"}}',
        "export AWS_ACCESS_KEY_ID=A\nexport AWS_SECRET_ACCESS_KEY=S\nexport AWS_SESSION_TOKEN=T\n"
        "export AWS_CREDENTIAL_EXPIRATION=2099-01-31T18:00:00+00:00",
    ],
)
def test_a_session_token_is_stored_with_its_expiry(text):
    stored = credentials.accept("aws", credentials.accept("aws", text))
    shown = {"kind": "temporary key", "expiry": "2099-01-31 18:00 UTC", "expires_at": "2099-01-31T18:00:00Z"}
    assert credentials.summary("aws", stored) == shown


@pytest.mark.parametrize(
    ("cloud", "stored", "kind", "expiry"),
    [
        ("aws", AWS, "access key", "never"),
        ("aws", AWS | {"session_token": "HUSH"}, "temporary key", "unknown"),
        ("aws", {"profile": "work"}, "profile work", "when the profile's source does"),
        ("gcp", {"key": GCP_KEY, "project": "p"}, "service account key", "never"),
        ("azure", AZURE, "client secret", "unknown"),
        ("lambda", {"api_key": "HUSH"}, "API key", "never"),
    ],
)
def test_what_the_first_release_stored_is_read_and_described(cloud, stored, kind, expiry):
    assert credentials.parse(cloud, stored) == stored
    assert credentials.summary(cloud, stored) == {"kind": kind, "expiry": expiry, "expires_at": None}


def test_a_persons_google_sign_in_is_found_only_for_impersonation(tmp_path):
    person = {"type": "authorized_user", "client_id": "c", "client_secret": "s", "refresh_token": "r"}
    (tmp_path / "application_default_credentials.json").write_text(json.dumps(person))
    environ, target = {"CLOUDSDK_CONFIG": str(tmp_path)}, {"impersonate": "skyfare@p.iam.gserviceaccount.com"}
    assert not credentials.find("gcp", environ, tmp_path)
    [found] = credentials.find("gcp", environ, tmp_path, target)
    assert found.credentials == {"key": person, "project": "p", **target}


@pytest.mark.parametrize(("user", "secrets"), [("NEW", ["here"]), ("person@example.com", []), ("by-certificate", [])])
def test_only_the_principal_that_az_login_has_current_is_found(tmp_path, user, secrets):
    entries = [
        {"client_id": "old", "tenant": "t", "client_secret": "stale"},
        {"client_id": "new", "tenant": "other", "client_secret": "elsewhere"},
        {"client_id": "new", "tenant": "t", "client_secret": "here"},
        {"client_id": "by-certificate", "tenant": "t", "certificate": "a.pem"},
    ]
    current = {"id": "s", "tenantId": "t", "isDefault": True, "user": {"name": user}}
    (tmp_path / "service_principal_entries.json").write_text(json.dumps(entries))
    (tmp_path / "azureProfile.json").write_text(json.dumps({"subscriptions": [{"user": {"name": "old"}}, current]}))
    found = credentials.find("azure", {"AZURE_CONFIG_DIR": str(tmp_path)}, tmp_path)
    assert [each.credentials["client_secret"] for each in found] == secrets
