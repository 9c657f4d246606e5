"""A test's own cluster on the shared control plane: a namespace, nodes, and a user with the policy's rights."""

import base64
import json
import ssl
import threading
import uuid
from collections import Counter

import requests
from werkzeug import Request, Response
from werkzeug.serving import make_server

from providers.base import Connection
from providers.descriptors import read_policy
from skyfare.clouds.kubernetes.credentials import in_namespace
from tests.services import eventually
from tests.standins.cloud import Quiet
from tests.standins.kubernetes import control_plane
from tests.standins.kubernetes.kubelet import Kubelet

GPU, PRODUCT = "nvidia.com/gpu", "nvidia.com/gpu.product"
RBAC = "/apis/rbac.authorization.k8s.io/v1"


class Cluster:
    """Tests that run side by side share the control plane, so each selects its own nodes by a label."""

    name, context = "kubernetes", "arn:aws:eks:us-east-1:123456789012:cluster/Lab_1"

    def __init__(self, root=None, apply=None):
        self.plane, self.installation = control_plane.shared(), uuid.uuid4().hex[:8]
        self.namespace = f"test-{self.installation}"
        self.base = f"/api/v1/namespaces/{self.namespace}"
        (apply or self._apply)(self)
        secret = eventually(lambda: self.call("GET", "secrets/skyfare-token").get("data"), every=0.02)
        eventually(lambda: "code" not in self.call("GET", "serviceaccounts/default", allow=[404]), every=0.02)
        self.token, self.url = base64.b64decode(secret["token"]).decode(), self.plane.url
        self.kubelet = Kubelet(self.plane, self.namespace, root)
        self.settings = {"node_selector": {"test": self.namespace}}

    def _apply(self, _):
        for item in in_namespace(read_policy("kubernetes"), self.namespace)["items"]:
            group = RBAC if "Role" in item["kind"] else "/api/v1"
            inside = f"/namespaces/{self.namespace}" if "namespace" in item["metadata"] else ""
            self.plane.call("POST", f"{group}{inside}/{item['kind'].lower()}s", item)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kubelet.close()
        self.call("DELETE", "pods", gracePeriodSeconds=0)
        self.plane.call("DELETE", "/api/v1/nodes", labelSelector=f"test={self.namespace}")

    @property
    def credentials(self):
        authority = base64.b64encode(self.plane.certificate.read_bytes()).decode()
        place = {"context": self.context, "namespace": self.namespace}
        return place | {"server": self.url, "certificate-authority-data": authority, "token": self.token}

    def connection(self, credentials=None, **settings):
        return Connection(self.name, self.installation, credentials or self.credentials, self.settings | settings)

    def call(self, method, path, body=None, **more):
        return self.plane.call(method, f"{self.base}/{path}", body, **more)

    def add_node(self, name, product="", gpus=0, labels=None, taints=(), ready=True, cordoned=False, **offered):
        size = {"cpu": "64", "memory": "512Gi", "pods": "110", "ephemeral-storage": "900Gi"}
        size |= ({GPU: str(gpus)} if gpus else {}) | offered
        labels = {"test": self.namespace} | ({PRODUCT: product} if product else {}) | (labels or {})
        status = {
            "capacity": size,
            "allocatable": size,
            "conditions": [{"type": "Ready", "status": str(ready)}],
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self.kubelet.port}},
        }
        name = f"{self.namespace}-{name}"
        self.plane.call("POST", "/api/v1/nodes", {"metadata": {"name": name, "labels": labels}, "status": status})
        # A new node is tainted as not ready, until the controller that watches heartbeats says otherwise.
        self.change_node(name, spec={"taints": list(taints), "unschedulable": cordoned})
        return name

    def change_node(self, name, **parts):
        self.plane.call("PATCH", f"/api/v1/nodes/{name}{'/status' * ('status' in parts)}", parts)

    def occupy(self, node, gpus, namespace=None, **spec):
        """With somebody else's pod."""
        container = {"name": "job", "image": "python:3.12", "resources": {"limits": {GPU: str(gpus)}}}
        pod = {"metadata": {"generateName": "theirs-"}, "spec": {"nodeName": node, "containers": [container], **spec}}
        made = self.plane.call("POST", f"/api/v1/namespaces/{namespace or self.namespace}/pods", pod)
        return made["metadata"]["name"]

    def quota(self, **hard):
        name = self.call("POST", "resourcequotas", {"metadata": {"generateName": "quota-"}, "spec": {"hard": hard}})
        path = f"resourcequotas/{name['metadata']['name']}"
        eventually(lambda: len(self.call("GET", path)["status"].get("used", ())) == len(hard))

    def enforce(self, standard):
        """A Pod Security Standard, or with None, none. Admission learns of it a moment later."""
        labels = {"pod-security.kubernetes.io/enforce": standard}
        self.plane.call("PATCH", self.base, {"metadata": {"labels": labels}})
        plain = {"metadata": {"name": "plain"}, "spec": {"containers": [{"name": "job", "image": "any"}]}}
        eventually(lambda: ("spec" in self.call("POST", "pods", plain, allow=[403], dryRun="All")) == (not standard))

    def pods(self):
        return self.call("GET", "pods", labelSelector="skyfare-attempt")["items"]

    def alive(self):
        return [pod for pod in self.pods() if "deletionTimestamp" not in pod["metadata"]]

    def leftovers(self):
        secrets = self.call("GET", "secrets", labelSelector="skyfare-attempt")["items"]
        return [each["metadata"]["name"] for each in self.pods() + secrets]


class Kubernetes(Cluster):
    """For the contract. It is behind a proxy, which loses replies and refuses calls as a real control plane may."""

    refuses_with = "Unauthorized"

    def __init__(self, root=None):
        super().__init__(root)
        self.faults = Counter()
        self.settings["rates"] = {"T4": "0.2", "A100": "1.1", "CPU": "0.05"}
        self.small = [self.add_node(f"t4-{index}", "Tesla-T4", 4) for index in range(2)]
        self.add_node("a100", "NVIDIA-A100-SXM4-40GB", 8)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self.plane.certificate, self.plane.key)
        self.proxy = make_server("127.0.0.1", 0, self._forward, threaded=True, request_handler=Quiet, ssl_context=tls)
        self.url, self.onward = f"https://127.0.0.1:{self.proxy.port}", requests.Session()
        self.onward.verify, self.onward.trust_env = str(self.plane.certificate), False
        self.wrong_credentials = self.credentials | {"token": "revoked"}
        threading.Thread(target=self.proxy.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.proxy.shutdown()
        self.proxy.server_close()
        super().__exit__()

    def connection_to(self, url, region):
        return self.connection(self.credentials | {"server": url.replace("http:", "https:")})

    def fail(self, fault, times):
        self.faults[fault] = times

    def limit(self, machines):
        """Of the cheapest shape."""
        for node, free in zip(self.small, (machines, machines - 4), strict=True):
            if free < 4:
                self.occupy(node, 4 - max(free, 0))

    def _due(self, fault):
        self.faults[fault] -= (due := self.faults[fault] > 0)
        return due

    def _forward(self, environ, start_response):
        request = Request(environ)
        launching = request.method == "POST" and request.path.endswith("/pods")
        if launching and self._due("stock-out"):
            self.limit(0)
        if launching and self._due("quota"):
            self.quota(**{f"requests.{GPU}": "0"})
        if launching and self._due("throttle"):
            reply = Response("Too many requests, please try again later.", 429, {"Retry-After": "1"})
        elif request.method == "DELETE" and self._due("terminate"):
            reply = Response(json.dumps({"message": "etcdserver: request timed out"}), 500)
        else:
            headers = {name: request.headers[name] for name in ("Authorization", "Content-Type")}
            url = self.plane.url + request.full_path
            theirs = self.onward.request(request.method, url, headers=headers, data=request.get_data())
            reply = Response(theirs.content, theirs.status_code)
        if launching and self._due("lost-reply"):
            environ["werkzeug.socket"].shutdown(2)
        return reply(environ, start_response)
