"""Stands in for the kubelets of some nodes: runs the pods that are bound to them, reports on them and serves `exec`."""

import json
import signal
import ssl
import threading
import time
from contextlib import suppress
from urllib.parse import parse_qs, urlsplit

import requests
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from tests.services import eventually
from tests.standins.kubernetes.containers import IMAGES, Container


class Kubelet:
    """Without a `root` its pods are only said to run. Nodes in `silent` are gone, and `slow` images never arrive."""

    def __init__(self, plane, namespace, root=None):
        self.plane, self.base, self.root = plane, f"/api/v1/namespaces/{namespace}", root
        self.pods, self.containers, self.claims = {}, {}, {}
        self.silent, self.slow, self.execs = set(), set(), []
        self._handled, self._ending, self._closed = set(), {}, False
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(plane.certificate, plane.key)
        self.server = serve(self._exec, "127.0.0.1", 0, ssl=tls, subprotocols=["v4.channel.k8s.io"], ping_interval=None)
        self.port = self.server.socket.getsockname()[1]
        for target in (self.server.serve_forever, self._watch):
            threading.Thread(target=target, daemon=True).start()

    def close(self):
        self._closed = True
        for container in self.containers.values():
            container.signal()
            container.process.wait()
        self.server.shutdown()

    def end(self, name, reason, code=137, status=None):
        """As the kernel or the kubelet itself would."""
        self._ending[name] = {"exitCode": code, "reason": reason}, status or {}
        if name in self.containers:
            self.containers[name].signal()
        else:
            self._ended(name, code, "")

    def evict(self, name, message):
        """As a kubelet does to a pod that uses too much: the stop signal, two seconds, and only then the reason."""
        self.containers[name].signal(signal.SIGTERM)
        time.sleep(2)
        self.end(name, "Error", status={"reason": "Evicted", "message": message})

    def _watch(self):
        with suppress(requests.RequestException):
            events = self.plane.session.get(
                f"{self.plane.url}{self.base}/pods?watch=true&resourceVersion=0", stream=True
            )
            for line in events.iter_lines(chunk_size=None):
                if self._closed:
                    return events.close()
                pod = json.loads(line)["object"]
                self.pods[pod["metadata"]["uid"]] = pod
                if pod["spec"].get("nodeName") and pod["metadata"]["uid"] not in self._handled:
                    self._handled.add(pod["metadata"]["uid"])
                    threading.Thread(target=self._run, args=(pod,), daemon=True).start()
        return None

    def _run(self, pod):
        about, container, told_at = pod["metadata"], self._start(pod), None
        name, node = about["name"], pod["spec"]["nodeName"]
        while not self._closed:
            now = self.pods[about["uid"]]["metadata"]
            if container and container.process.poll() is not None and node not in self.silent:
                code = container.process.returncode
                self._ended(name, code if code >= 0 else 128 - code, container.last_words() if code else "")
                container = None
            if "deletionTimestamp" in now and node not in self.silent:
                if not container:
                    self.plane.call("DELETE", f"{self.base}/pods/{name}", allow=[404], gracePeriodSeconds=0)
                    return
                if not told_at:
                    told_at = time.monotonic()
                    container.signal(signal.SIGTERM)
                elif time.monotonic() > told_at + now["deletionGracePeriodSeconds"]:
                    container.signal()
            time.sleep(0.05)

    def _start(self, pod):
        name, image = pod["metadata"]["name"], pod["spec"]["containers"][0]["image"]
        if image in self.slow or image not in IMAGES:
            failed = {"reason": "ErrImagePull", "message": f'failed to resolve reference "{image}": not found'}
            self._report(name, "Pending", {"waiting": {"reason": "ContainerCreating"} if image in IMAGES else failed})
            return None
        pod["status"]["podIP"], container = "10.1.0.7", None
        if self.root and self._is_ours(pod):
            names = {each["secret"]["secretName"] for each in pod["spec"]["volumes"] if "secret" in each}
            secrets = {each: self.plane.call("GET", f"{self.base}/secrets/{each}", allow=[404]) for each in names}
            if not all("data" in each for each in secrets.values()):
                return None  # it stays Pending
            container = self.containers[name] = Container(self.root, pod, lambda key: secrets[key]["data"], self.claims)
            eventually(lambda: container.first or container.process.poll() is not None, every=0.02)
        self._report(name, "Running", {"running": {}}, podIP=pod["status"]["podIP"])
        return container

    @staticmethod
    def _is_ours(pod):
        return "command" in pod["spec"]["containers"][0]

    def _ended(self, name, code, message):
        how, status = self._ending.get(name, ({"exitCode": code, "reason": "Error" if code else "Completed"}, {}))
        self._report(
            name, "Failed" if how["exitCode"] else "Succeeded", {"terminated": how | {"message": message}}, **status
        )

    def _report(self, name, phase, state, **more):
        container = {
            "name": "job",
            "state": state,
            "ready": "running" in state,
            "restartCount": 0,
            "image": "",
            "imageID": "",
        }
        status = {"phase": phase, "containerStatuses": [container], **more}
        self.plane.call("PATCH", f"{self.base}/pods/{name}/status", {"status": status}, allow=[404])

    def _exec(self, stream):
        url = urlsplit(stream.request.path)
        process = self.containers[url.path.split("/")[3]].exec(parse_qs(url.query)["command"])

        def pump(channel, pipe):
            with suppress(ConnectionClosed):
                while data := pipe.read(2**15):
                    stream.send(channel + data)
            if pipe is process.stdout:
                stream.close()

        self.execs.append(stream)
        stream.send(b"\1")  # a kubelet says so once the streams are open
        for channel in ((b"\1", process.stdout), (b"\2", process.stderr)):
            threading.Thread(target=pump, args=channel, daemon=True).start()
        with suppress(ConnectionClosed, BrokenPipeError):
            for message in stream:
                process.stdin.write(message[1:])
        process.wait()  # its input stays open, as it does when a connection dies unnoticed
