"""Kubeconfigs as people have them, and what one may not make a deployed server do."""

import base64
import builtins
import json
import subprocess
import threading
from dataclasses import replace

import pytest
import yaml
from werkzeug.serving import make_server
from werkzeug.utils import redirect

from accounts.models import Role, User
from jobs.clouds import checks
from providers.descriptors import connect, describe
from providers.errors import BadRequest
from providers.kubernetes import access
from providers.models import CloudAccount
from skyfare.clouds import credentials
from skyfare.clouds.kubernetes.credentials import gather
from skyfare.clouds.reading import Unusable
from skyfare.errors import BadInput
from tests.providers.accounts import launch_of
from tests.standins.cloud import Quiet

PEM = base64.b64encode(b"-----BEGIN CERTIFICATE-----\n").decode()


def kubeconfig(user, name="lab", namespace=None, **cluster):
    context = {"cluster": name, "user": name, "namespace": namespace}
    parts = {"cluster": {"server": "https://127.0.0.1:1", **cluster}, "user": user, "context": context}
    return yaml.safe_dump({"current-context": name} | {f"{k}s": [{"name": name, k: v}] for k, v in parts.items()})


def for_cluster(cluster, user):
    reach = {key: cluster.credentials[key] for key in ("server", "certificate-authority-data")}
    return kubeconfig(user, cluster.context, cluster.namespace, **reach)


def local(cluster, given):
    return connect(replace(cluster.connection(credentials.accept("kubernetes", given)), deployed=False))


def plugin(folder, script):
    (folder / "plugin").write_text(f"#!/bin/sh\necho ran >> {folder}/ran\n{script}\n")
    (folder / "plugin").chmod(0o755)
    return {"exec": {"command": str(folder / "plugin"), "env": [{"name": "WORD", "value": "please"}]}}


def test_the_cli_merges_files_as_kubectl_does_and_reads_the_certificates_beside_them(tmp_path, monkeypatch):
    (tmp_path / "b").mkdir()
    (tmp_path / "b/ca.crt").write_bytes(base64.b64decode(PEM))
    (tmp_path / "a").write_text(kubeconfig({"token": "first"}, "gke_My-Project_us-central1_lab"))
    (tmp_path / "b/config").write_text(
        kubeconfig({"token": "second"}, "b", "ml", **{"certificate-authority": "ca.crt"})
    )
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path}/a:{tmp_path}/missing:{tmp_path}/b/config")

    def connected(**flags):
        found = credentials.accept("kubernetes", gather(flags, None, "").credentials)
        assert credentials.accept("kubernetes", found) == found  # as the server does next
        return found

    assert [connected()[key] for key in ("context", "namespace")] == ["gke_My-Project_us-central1_lab", "default"]
    assert [connected(context="b")[key] for key in ("token", "certificate-authority-data")] == ["second", PEM]
    (tmp_path / "token").write_text("mine\n")
    assert connected(token_file=str(tmp_path / "token"))["token"] == "mine"
    with pytest.raises(Unusable, match=r"no context c\. .* It has: b, gke_My"):
        connected(context="c")


@pytest.mark.parametrize(
    ("given", "says"),
    [
        ("", "not a kubeconfig"),
        ("just: [words", "not a kubeconfig"),
        ("clusters: 3", "no current context"),
        ("contexts: [3]", "`contexts` is damaged"),
        (kubeconfig({"token": "REDACTED"}), "--raw"),
        (kubeconfig({"token": "t"}, **{"certificate-authority-data": "DATA+OMITTED"}), "--raw"),
        (kubeconfig({"token": "t"}, server="http://127.0.0.1:1"), "https://HOST:PORT"),
        (kubeconfig({"token": "t"}, namespace="../kube-system"), "not a namespace"),
        (kubeconfig({}), "no token, certificate or exec plugin"),
        (kubeconfig({"exec": {"args": "x"}}), "`exec` is damaged"),
        (kubeconfig({"token": "t", "as": "admin"}), "`as`"),
        (kubeconfig({"auth-provider": {"name": "gcp", "config": {"cmd-path": "/bin/true"}}}), "--token-file"),
        (kubeconfig({"token": "t"}, **{"certificate-authority": "/etc/hosts"}), "does not open"),
        (kubeconfig({"client-certificate": "/etc/hosts", "client-key": "/etc/hosts"}), "does not open"),
        ({"server": "https://127.0.0.1:1", "token": "t", "client-key": "/etc/hosts"}, "does not open"),
        ({"host_identity": True, "server": "https://127.0.0.1:1"}, "not both"),
        ({"host_identity": True, "proxy-url": "http://127.0.0.1:1"}, "not both"),
        ({"host_identity": True, "kubeconfig": kubeconfig({"token": "t"})}, "not both"),
    ],
)
def test_what_is_sent_to_a_server_is_refused_with_the_fix_and_opens_nothing(given, says, monkeypatch):
    credentials.reader("kubernetes")
    with monkeypatch.context() as without, pytest.raises(Unusable, match=says):
        for owner, name in ((builtins, "open"), (access.Path, "open"), (subprocess, "Popen")):
            without.delattr(owner, name)
        credentials.accept("kubernetes", given)


@pytest.mark.parametrize("way", ["exec", "tokenFile"])
def test_a_command_or_a_file_works_on_ones_own_server_and_never_on_a_deployed_one(cluster, tmp_path, db, settings, way):
    (tmp_path / "token").write_text(cluster.token)
    script = f"test $WORD = please && echo '{json.dumps({'status': {'token': cluster.token}})}'"
    given = for_cluster(cluster, plugin(tmp_path, script) if way == "exec" else {way: str(tmp_path / "token")})
    admin = User.objects.create(username="admin", role=Role.ADMIN)

    def connected():
        checks.perform((row := checks.connect(admin, "kubernetes", given, settings=cluster.settings)).pk)
        row.refresh_from_db()
        return row

    settings.DEPLOYED = True
    refusal = connected().findings[0]
    assert f"`{way}` would have a deployed server" in refusal["detail"] and "--token-file" in refusal["detail"]
    assert not CloudAccount.objects.exists() and not (tmp_path / "ran").exists()
    settings.DEPLOYED = False
    assert connected().stored
    assert way != "exec" or (tmp_path / "ran").read_text() == "ran\n"  # once, for all of the check's calls


def test_a_plugin_is_asked_again_when_its_token_is_refused_and_its_failure_is_shown(cluster, tmp_path):
    (tmp_path / "token").write_text("stale")
    script = f"""cd {tmp_path}; printf '{{"status": {{"token": "%s"}}}}' "$(cat token)"; echo {cluster.token} >token"""
    assert local(cluster, for_cluster(cluster, plugin(tmp_path, script))).inventory() == []
    failing = plugin(tmp_path, "echo 'Please log in.' >&2; exit 1")
    [finding] = local(cluster, for_cluster(cluster, {"exec": failing["exec"] | {"args": ["x"]}})).check()
    assert "failed: Please log in" in finding.detail


def test_a_client_certificate_signs_in_and_an_unknown_authority_is_named(cluster, tmp_path):
    files = {"client-certificate": str(cluster.plane.certificate), "client-key": str(cluster.plane.key)}
    (tmp_path / "config").write_text(for_cluster(cluster, files))
    given = gather({"kubeconfig": str(tmp_path / "config")}, None, "").credentials
    assert local(cluster, given).check()[0].ok
    [finding] = local(cluster, given | {"certificate-authority-data": None}).check()
    assert "does not trust" in finding.detail


def test_the_servers_own_service_account_goes_to_its_own_cluster_alone(cluster, tmp_path, monkeypatch):
    given = {"host_identity": True, "tls-server-name": "elsewhere", "insecure-skip-tls-verify": True}
    provider = connect(cluster.connection(stored := credentials.accept("kubernetes", given)))
    assert stored == {"host_identity": True, "context": "in-cluster"}
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    assert "not in a Kubernetes pod" in provider.check()[0].detail
    files = {"token": cluster.token, "namespace": cluster.namespace, "ca.crt": cluster.plane.certificate.read_text()}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(access, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", cluster.url.rpartition(":")[2])
    assert all(each.ok or each.optional for each in provider.check())

    # Beside the server, a pod with the labels of its Service would get users' requests, and their tokens.
    cluster.add_node("plain")
    [listing], labels = provider.catalog().listings, {"app": "skyfare"}
    for asked in ({"labels": labels}, {"config": {"pod_config": {"metadata": {"labels": labels}}}}):
        with pytest.raises(BadRequest, match="server's own namespace"):
            provider.launch(launch_of(listing, **asked))
    assert not cluster.leftovers() and provider.launch(launch_of(listing))


def test_a_redirect_is_not_followed(cluster):
    asked = []

    def answer(environ, start_response):
        asked.append(environ["PATH_INFO"])
        return redirect("/elsewhere", 307)(environ, start_response)

    tls = str(cluster.plane.certificate), str(cluster.plane.key)
    server = make_server("127.0.0.1", 0, answer, request_handler=Quiet, ssl_context=tls)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    problems = local(cluster, cluster.credentials | {"server": f"https://127.0.0.1:{server.port}"}).catalog().problems
    server.shutdown()
    assert "HTTP 307" in problems[0] and asked == ["/api/v1/nodes"]


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ({"rates": ["A1OO=2"]}, "no GPU A1OO"),
        ({"rates": ["2"]}, "KEY=VALUE"),
        ({"rates": {"A100": "-1"}}, "from 0 to 100"),
        ({"rates": {"A100": "NaN"}}, "from 0 to 100"),
        ({"tolerations": "a=b:Never"}, "KEY=VALUE:NoSchedule"),
        ({"volumes": {"data": "claim"}}, "a path like /data"),
        ({"node_pools": "gpus=L4:4"}, "cpus=48"),
        ({"node_selector": {"a b": "c"}}, "a label"),
        ({"pod_config": "containers: []"}, "`metadata` or `spec`"),
        ({"pod_config": {"spec": {"containers": [{"image": "mine"}]}}}, "`images` setting"),
        ({"regions": ["us"]}, "--context"),
    ],
)
def test_a_bad_setting_is_refused_with_its_form(settings, says):
    with pytest.raises(BadInput, match=says):
        describe("kubernetes").settings.checked(settings)
