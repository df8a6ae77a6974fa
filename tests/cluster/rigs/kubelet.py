"""A STAND-IN for the kubelet and for cluster DNS. It runs no containers.

A pod's command is a process on its node's network, with this machine's files in place of the image.
It gets its variables, its volumes and the names of headless Services. The stand-in reports its
status, serves its log, and signals it when it is deleted. Users and limits are not enforced.
"""

import base64
import contextlib
import http.server
import os
import re
import signal
import ssl
import subprocess
import threading
import time

LOG_PORT = 10250

# Makes a root with all of this machine's folders, so that a volume can have a new mount point.
ENTER_POD = r"""
root=$1 names=$2
shift 2
mount -t tmpfs pod "$root"
mount --make-unbindable "$root"
for entry in /*; do
  if [ -L "$entry" ]; then cp -P "$entry" "$root"; fi
  if [ ! -L "$entry" ] && [ -d "$entry" ]; then
    mount --mkdir --rbind "$entry" "$root$entry"
  fi
done
mount --bind "$names" "$root/etc/hosts"
while [ "$1" != -- ]; do
  mount --mkdir --bind "$1" "$root$2"
  shift 2
done
shift
exec chroot "$root" "$@"
"""


def expand(text, variables):
    """As the kubelet does: $(NAME) is replaced if it is known, and $$ becomes $."""

    def replace(match):
        return "$" if match[0] == "$$" else variables.get(match[1], match[0])

    return re.sub(r"\$\$|\$\(([^)]*)\)", replace, text)


class Pod:
    def __init__(self, folder, process):
        self.folder, self.process = folder, process
        self.deadline = None
        self.reported = False

    def kill(self):
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


class StandInKubelet:
    """`image` holds the variables that every pod starts with, as an image would give them."""

    def __init__(self, cluster, nodes):
        self.image = {"PATH": os.environ["PATH"]}
        self.pods = {}  # by namespace and name
        self.failure = None
        self._cluster, self._call = cluster, cluster.call
        self._nodes = {node.name: node for node in nodes}
        self._names = cluster.folder / "names"
        self._closing = threading.Event()
        self._servers = [self._register(node) for node in nodes]
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def close(self):
        self._closing.set()
        self._thread.join()
        for pod in self.pods.values():
            pod.kill()
        for server in self._servers:
            server.shutdown()
            server.server_close()
        if self.failure:
            raise self.failure

    def _register(self, node):
        resources = {"cpu": "8", "memory": "32Gi", "pods": "20", "nvidia.com/mig-1g.5gb": "2"}
        status = {
            "capacity": resources,
            "conditions": [{"type": "Ready", "status": "True"}],
            "addresses": [{"type": "InternalIP", "address": node.address}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": LOG_PORT}},
        }
        metadata = {"name": node.name, "labels": {"kubernetes.io/hostname": node.name}}
        self._call("POST", "/api/v1/nodes", {"metadata": metadata, "status": status})
        return self._serve_logs(node)

    def _serve_logs(self, node):
        pods = self.pods

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                pod = pods[tuple(self.path.split("/")[2:4])]
                self.send_response(200)
                self.end_headers()
                with (pod.folder / "log").open("rb") as log, contextlib.suppress(OSError):
                    while "follow=true" in self.path and pod.process.returncode is None:
                        self.wfile.write(log.read())
                        time.sleep(0.1)
                    self.wfile.write(log.read())

            def log_message(self, *_):
                pass

        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self._cluster.certificate, self._cluster.key)
        server = http.server.ThreadingHTTPServer(None, Handler, bind_and_activate=False)
        server.socket.close()
        server.socket = tls.wrap_socket(node.socket(), server_side=True)
        server.socket.bind((node.address, LOG_PORT))
        server.socket.listen()
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        return server

    def _run(self):
        try:
            while not self._closing.wait(0.2):
                self._publish_names()
                for described in self._call("GET", "/api/v1/pods")["items"]:
                    if described["spec"].get("nodeName"):
                        self._tend(described)
        except Exception as error:
            self.failure = error

    def _publish_names(self):
        lines = ["127.0.0.1 localhost\n"]
        for part in self._call("GET", "/apis/discovery.k8s.io/v1/endpointslices")["items"]:
            name = part["metadata"]["labels"]["kubernetes.io/service-name"]
            ready = [end for end in part["endpoints"] or [] if end["conditions"]["ready"]]
            lines += [f"{end['addresses'][0]} {name}\n" for end in ready]
        # In place, since pods have this very file mounted.
        if not self._names.exists() or self._names.read_text() != "".join(lines):
            self._names.write_text("".join(lines))

    def _tend(self, described):
        metadata = described["metadata"]
        key = (metadata["namespace"], metadata["name"])
        path = "/api/v1/namespaces/{}/pods/{}".format(*key)
        deleted = "deletionTimestamp" in metadata
        if key not in self.pods and not deleted:
            self.pods[key] = self._start(described, path)
        pod = self.pods.get(key)
        if pod and pod.process.poll() is None:
            if deleted and not pod.deadline:
                pod.deadline = time.monotonic() + metadata["deletionGracePeriodSeconds"]
                pod.process.terminate()
            if deleted and time.monotonic() > pod.deadline:
                pod.kill()
        elif pod and not pod.reported:
            code = pod.process.returncode
            state = {"terminated": {"exitCode": code if code >= 0 else 128 - code}}
            self._report(described, path, "Failed" if code else "Succeeded", state)
            pod.reported = True
        elif deleted and metadata["deletionGracePeriodSeconds"]:
            self._call("DELETE", path, {"gracePeriodSeconds": 0})

    def _report(self, described, path, phase, state):
        container = described["spec"]["containers"][0]
        address = self._nodes[described["spec"]["nodeName"]].address
        status = {"name": container["name"], "image": container["image"], "state": state}
        change = {"phase": phase, "podIP": address, "containerStatuses": [status]}
        self._call("PATCH", f"{path}/status", {"status": change})

    def _start(self, described, path):
        spec, metadata = described["spec"], described["metadata"]
        node, container = self._nodes[spec["nodeName"]], spec["containers"][0]
        space = f"/api/v1/namespaces/{metadata['namespace']}"
        folder = self._cluster.folder / "pods" / metadata["name"]
        (folder / "root").mkdir(parents=True)

        variables = {}
        for variable in container["env"]:
            variables[variable["name"]] = self._value(variable, variables, space, node)
        sources = {each["name"]: self._source(each, space, folder) for each in spec["volumes"]}
        mounts = [(sources[each["name"]], each["mountPath"]) for each in container["volumeMounts"]]
        command = [
            "unshare",
            "--mount",
            "sh",
            "-ec",
            ENTER_POD,
            "pod",
            folder / "root",
            self._names,
        ]
        command += [word for mount in mounts for word in mount]
        command += ["--", *(expand(word, variables) for word in container["command"])]
        with (folder / "log").open("w") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": subprocess.STDOUT}
            process = node.start(
                *command, env=self.image | variables, start_new_session=True, **options
            )
        self._report(described, path, "Running", {"running": {}})
        return Pod(folder, process)

    def _value(self, variable, earlier, space, node):
        source = variable.get("valueFrom", {})
        if "fieldRef" in source:
            fields = {"spec.nodeName": node.name, "status.podIP": node.address}
            return fields[source["fieldRef"]["fieldPath"]]
        if key := source.get("secretKeyRef"):
            secret = self._call("GET", f"{space}/secrets/{key['name']}")
            return base64.b64decode(secret["data"][key["key"]]).decode()
        return expand(variable.get("value", ""), earlier)

    def _source(self, volume, space, folder):
        if claim := volume.get("persistentVolumeClaim"):
            bound = self._call("GET", f"{space}/persistentvolumeclaims/{claim['claimName']}")
            name = bound["spec"]["volumeName"]
            volume = self._call("GET", f"/api/v1/persistentvolumes/{name}")["spec"]
        if "hostPath" in volume:
            return volume["hostPath"]["path"]
        assert "emptyDir" in volume, f"the stand-in cannot mount {volume}"
        (folder / volume["name"]).mkdir()
        return folder / volume["name"]
