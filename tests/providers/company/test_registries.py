"""A node signs in to its cloud's registry with the identity that it was given."""

import base64
import threading
from functools import partial
from types import SimpleNamespace

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from werkzeug import Request, Response
from werkzeug.serving import make_server

from skyfare.agent import container
from skyfare.agent.network import Network
from skyfare.clouds import registries
from tests.standins.cloud import Quiet, as_json
from tests.standins.inspecting_proxy import inspecting_proxy

KEYS = {"AccessKeyId": "ASIATEAM", "SecretAccessKey": "team/secret", "Token": "session"}
ROLES = "/latest/meta-data/iam/security-credentials/"
ECR, ARTIFACTS, ACR = "123456789012.dkr.ecr.eu-west-1.amazonaws.com", "us-central1-docker.pkg.dev", "corp.azurecr.io"
DOCKER = """#!/bin/sh
cd "$(dirname "$0")" && echo "$*" >> calls
case $1 in
  container | image) exit 1 ;;
  login) cat > password ;;
  pull) [ -e password ] || { echo denied; exit 1; } ;;
esac
"""


def is_signed(request):
    """As botocore would have signed it."""
    names = ("content-type", "host", "x-amz-date", "x-amz-security-token", "x-amz-target")
    same = AWSRequest("POST", f"https://{request.host}/", {name: request.headers[name] for name in names}, request.data)
    same.context["timestamp"] = request.headers["x-amz-date"]
    signer = SigV4Auth(Credentials(*KEYS.values()), "ecr", "eu-west-1")
    signature = signer.signature(signer.string_to_sign(same, signer.canonical_request(same)), same)
    return request.headers["Authorization"].endswith(f"SignedHeaders={';'.join(names)}, Signature={signature}")


def answer(request):
    """The three metadata services, ECR's API and ACR's."""
    path, headers = request.path, request.headers
    if (request.method, path) == ("PUT", "/latest/api/token"):
        return Response("imds")
    if headers.get("X-aws-ec2-metadata-token") == "imds":
        return Response("vision") if path == ROLES else as_json(KEYS if path == f"{ROLES}vision" else {})
    if request.host == "api.ecr.eu-west-1.amazonaws.com" and is_signed(request):
        return as_json({"authorizationData": [{"authorizationToken": base64.b64encode(b"AWS:for-ecr").decode()}]})
    if path.endswith("/service-accounts/default/token") and headers.get("Metadata-Flavor") == "Google":
        return as_json({"access_token": "for-artifacts"})
    if path == "/metadata/identity/oauth2/token" and headers.get("Metadata") == "true":
        return as_json({"access_token": request.args["resource"]})
    exchange = {"grant_type": "access_token", "service": ACR, "access_token": "https://containerregistry.azure.net"}
    if (request.host, path, request.form.to_dict()) == (ACR, "/oauth2/exchange", exchange):
        return as_json({"refresh_token": "for-acr"})
    return Response(status=403)


@pytest.fixture
def node(tmp_path):
    """It is behind the company's proxy, which is also what keeps the registries' names from being looked up."""
    seen = []

    @Request.application
    def application(request):
        seen.append(request.path)
        return answer(request)

    server = make_server("127.0.0.1", 0, application, threaded=True, request_handler=Quiet)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    with inspecting_proxy(tmp_path, server.port, ["api.ecr.eu-west-1.amazonaws.com", ACR, "other.azurecr.io"]) as proxy:
        (tmp_path / "authority.pem").write_text(proxy.authority)
        network, metadata = Network(proxy.url, (), tmp_path / "authority.pem"), f"http://127.0.0.1:{server.port}"
        yield SimpleNamespace(
            network=network,
            metadata=metadata,
            login=partial(registries.login, metadata_url=metadata, connect=network.connect),
            seen=seen,
        )
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(
    ("cloud", "host", "username", "password"),
    [
        ("aws", ECR, "AWS", "for-ecr"),
        ("gcp", ARTIFACTS, "oauth2accesstoken", "for-artifacts"),
        ("azure", ACR, "00000000-0000-0000-0000-000000000000", "for-acr"),
    ],
)
def test_the_identity_gives_a_login_for_its_own_registry_and_no_other(node, cloud, host, username, password):
    for image in (
        "train:1",
        f"{host}.example/train:1",
        f"example.org/{host}/train",
        *{f"{ECR}/a", f"{ACR}/a"} - {f"{host}/a"},
    ):
        assert node.login(cloud, image) is None
    assert node.login("lambda", f"{host}/train:1") is None and not node.seen
    login = node.login(cloud, f"{host}/train:1")
    assert login == {"server": host, "username": username, "password": password}


@pytest.fixture
def start(node, tmp_path, monkeypatch):
    """Starts a container on a node whose `docker` notes what it is asked, and pulls only once it has signed in."""
    (tmp_path / "docker").write_text(DOCKER)
    (tmp_path / "docker").chmod(0o755)
    (tmp_path / "infiniband/by-path").mkdir(parents=True)
    (tmp_path / "infiniband/uverbs0").touch()
    monkeypatch.setenv("PATH", f"{tmp_path}:/usr/bin:/bin")
    monkeypatch.setattr(container, "FAST_NETWORK", container.FAST_NETWORK.replace("/dev", str(tmp_path)))

    def start(image, *, identity):
        wanted = {"image": image, "gpus": 0, "login": None, "identity": identity}
        link = SimpleNamespace(get=lambda path: wanted, network=node.network)
        return container.run_agent(
            SimpleNamespace(root=tmp_path, cloud="azure", link=link, share=None), {}, node.metadata
        )

    return start


def test_a_node_with_an_identity_signs_in_before_it_pulls_and_a_refusal_names_the_role(node, start, tmp_path):
    assert start(f"{ACR}/train", identity=False).endswith("denied") and not node.seen
    refusal = start("other.azurecr.io/train", identity=True)
    assert refusal.endswith("could not sign in to other.azurecr.io (HTTP 403). It needs the role AcrPull")
    assert start(f"{ACR}/train", identity=True) == ""
    calls = (tmp_path / "calls").read_text()
    assert (tmp_path / "password").read_text() == "for-acr" and "for-acr" not in calls
    assert f"--device={tmp_path}/infiniband/uverbs0" in calls and "by-path" not in calls
