"""A one-node Kubernetes, in this process's network namespace, which must have no uplink.

HUTCH_TEST_CLUSTER_TOOLS names the folder that scripts/setup fills with its programs. It is the
real API server, kubelet, containerd and runc, Agent Sandbox's controller, and kube-router for
NetworkPolicy. Volumes are `local` ones, made beforehand. There is no cluster DNS.
"""

import contextlib
import hashlib
import io
import json
import os
import shutil
import signal
import socket
import subprocess
import tarfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
TOOLS = Path(os.environ.get("HUTCH_TEST_CLUSTER_TOOLS", "/nonexistent"))
PATH = f"{TOOLS}/bin:{TOOLS}/conda/bin:{TOOLS}/debian/usr/bin:/usr/sbin:/usr/bin:/sbin:/bin"
CGROUPS = Path("/sys/fs/cgroup")
ADDRESS, PODS, SERVICES, API_SERVICE = "10.88.0.1", "10.88.0.0/22", "10.96.0.0/24", "10.96.0.1"
API_PORT = 6443
GUEST_IMAGE, PAUSE_IMAGE = "localhost/guest:1", "localhost/pause:1"
VOLUMES = 300


def missing():
    """What this host lacks for a node, or an empty text."""
    if os.getuid() != 0:
        return "root, for a cluster"
    if not (CGROUPS / "memory").is_dir():
        return "cgroup v1, in which a node can nest without changing the tests' own cgroup"
    return "" if (TOOLS / "bin").is_dir() else "HUTCH_TEST_CLUSTER_TOOLS; see scripts/setup"


def run(*argv, **options):
    done = subprocess.run(
        list(map(str, argv)), env={"PATH": PATH}, capture_output=True, check=False, **options
    )
    assert done.returncode == 0, (argv, done.stdout[-2000:], done.stderr[-2000:])
    return done.stdout


def until(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.2)
    return result


def write_image(path, name, layer, **config):
    """In the form that `docker save` writes."""
    with layer.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{digest}"]}
    architecture = {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]
    texts = {
        "config.json": {
            "architecture": architecture,
            "os": "linux",
            "config": config,
            "rootfs": rootfs,
        },
        "manifest.json": [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}],
    }
    with tarfile.open(path, "w") as archive:
        archive.add(layer, "layer.tar")
        for member, value in texts.items():
            data = json.dumps(value).encode()
            info = tarfile.TarInfo(member)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))


def write_busybox_image(path, name, **config):
    layer = path.with_suffix(".layer")
    with tarfile.open(layer, "w") as archive:
        archive.add(shutil.which("busybox"), "bin/busybox")
        for applet in "sh", "sleep", "cat", "id":
            link = tarfile.TarInfo(f"bin/{applet}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            archive.addfile(link)
    write_image(path, name, layer, **config)


class Node:
    def __init__(self, folder):
        self.folder = folder
        self.kubeconfig = folder / "kubeconfig"
        self.socket = folder / "containerd.sock"
        self.cgroups, self.daemons, self.commands = [], {}, {}
        self.launcher = self.pid = None

    def kubectl(self, *args, body=None):
        argv = "kubectl", "--kubeconfig", self.kubeconfig, f"--cache-dir={self.folder}/cache", *args
        return run(*argv, input=body and json.dumps(body), text=True)

    def get(self, *args):
        return json.loads(self.kubectl("get", "-o", "json", *args))

    def create(self, *objects):
        self.kubectl(
            "create", "-f", "-", body={"apiVersion": "v1", "kind": "List", "items": objects}
        )

    def load_image(self, path):
        run("ctr", "--address", self.socket, "-n", "k8s.io", "images", "import", path)

    def is_ready(self):
        with contextlib.suppress(AssertionError):
            return self.kubectl("get", "--raw", "/readyz") == "ok"

    def _join_cgroups(self):
        for cgroup in self.cgroups:
            (cgroup / "cgroup.procs").write_text("0")

    def _inside(self, argv):
        return ["nsenter", f"--target={self.pid}", "-m", "-p", "-u", "-i", "-C", *map(str, argv)]

    def start(self, name, *argv):
        """Without arguments, as it was started before."""
        argv = self.commands.setdefault(name, argv)
        with (self.folder / f"{name}.log").open("a") as log:
            self.daemons[name] = subprocess.Popen(
                self._inside(argv),
                env={"PATH": PATH, "KUBECONFIG": str(self.kubeconfig)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=self._join_cgroups,  # noqa: PLW1509
            )

    def kill(self, name):
        daemon = self.daemons.pop(name)
        child = Path(f"/proc/{daemon.pid}/task/{daemon.pid}/children").read_text()
        os.kill(int(child), signal.SIGKILL)
        daemon.wait()

    @contextlib.contextmanager
    def without_api_server(self):
        self.kill("api")
        try:
            yield
        finally:
            self.start("api")
            until(self.is_ready, "the API server is back")

    @contextlib.contextmanager
    def without_network_policy(self):
        self.kill("router")
        run(*self._inside(["iptables", "--flush"]))
        try:
            yield
        finally:
            self.start("router")

    def _enter_namespaces(self):
        assert [name for _, name in socket.if_nameindex()] == ["lo"], "the node must be offline"
        run("ip", "link", "add", "cni0", "type", "bridge")
        run("ip", "address", "add", f"{ADDRESS}/22", "dev", "cni0")
        run("ip", "link", "set", "cni0", "up")
        run("ip", "route", "add", SERVICES, "dev", "cni0")
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, names, path = line.split(":", 2)
            own = CGROUPS / names.removeprefix("name=") / path.lstrip("/")
            if names:
                self.cgroups.append(cgroup := own / f"node-{os.getpid()}")
                cgroup.mkdir()
            for name in ("cpuset.cpus", "cpuset.mems") if names == "cpuset" else ():
                (cgroup / name).write_text((own / name).read_text())
        kinds = "mount", "pid", "fork", "kill-child", "mount-proc", "uts", "ipc", "cgroup"
        unshare = "unshare", *(f"--{kind}" for kind in kinds)
        self.launcher = subprocess.Popen(
            ["setpriv", "--pdeathsig=KILL", *unshare, HERE / "inside.sh", self.folder],
            env={"PATH": PATH},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            preexec_fn=self._join_cgroups,  # noqa: PLW1509
        )
        with self.launcher.stdout as said:
            line = said.readline()
        assert line == b"ready\n", line
        launcher = self.launcher.pid
        self.pid = int(Path(f"/proc/{launcher}/task/{launcher}/children").read_text())

    def _certify(self, name, subject, *extensions):
        at = self.folder / name
        issuer = "-CA", self.folder / "ca.crt", "-CAkey", self.folder / "ca.key"
        run(
            *("openssl", "req", "-x509", "-nodes", "-days", "2", "-subj", subject),
            *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
            *("-keyout", f"{at}.key", "-out", f"{at}.crt", *(issuer if name != "ca" else ())),
            *(word for extension in extensions for word in ("-addext", extension)),
        )

    def write_kubeconfig(self, path, user, server=f"https://{ADDRESS}:{API_PORT}", **context):
        cluster = {"server": server, "certificate-authority": str(self.folder / "ca.crt")}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": user}],
            "contexts": [
                {"name": "test", "context": {"cluster": "test", "user": "test"} | context}
            ],
        }
        path.write_text(json.dumps(config))
        return path

    def _start_control_plane(self):
        at = self.folder
        self._certify("ca", "/CN=test cluster")
        self._certify(
            "api", "/CN=api", f"subjectAltName=IP:127.0.0.1,IP:{ADDRESS},IP:{API_SERVICE}"
        )
        self._certify("admin", "/CN=admin/O=system:masters")
        self._certify("accounts", "/CN=accounts")
        admin = {"client-certificate": f"{at}/admin.crt", "client-key": f"{at}/admin.key"}
        self.write_kubeconfig(self.kubeconfig, admin)
        # In memory, since it syncs every write.
        self.start("etcd", "etcd", "--data-dir=/run/etcd")
        self.start(
            "api",
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            f"--advertise-address={ADDRESS}",
            f"--service-cluster-ip-range={SERVICES}",
            f"--tls-cert-file={at}/api.crt",
            f"--tls-private-key-file={at}/api.key",
            f"--client-ca-file={at}/ca.crt",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://test.invalid",
            f"--service-account-key-file={at}/accounts.crt",
            f"--service-account-signing-key-file={at}/accounts.key",
            f"--kubelet-client-certificate={at}/admin.crt",
            f"--kubelet-client-key={at}/admin.key",
            "--kubelet-preferred-address-types=InternalIP",
        )

    def _start_runtime(self):
        at = self.folder
        (at / "cni").mkdir()
        ipam = {
            "type": "host-local",
            "ranges": [[{"subnet": PODS, "gateway": ADDRESS}]],
            "routes": [{"dst": "0.0.0.0/0"}],
        }
        bridge = {"type": "bridge", "bridge": "cni0", "isGateway": True, "ipam": ipam}
        network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}
        (at / "cni/pods.conflist").write_text(json.dumps(network))
        (at / "containerd.toml").write_text(f"""
            version = 2
            [grpc]
            address = "{self.socket}"
            [plugins."io.containerd.internal.v1.opt"]
            path = "{at}/opt"
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{PAUSE_IMAGE}"
            restrict_oom_score_adj = true
            [plugins."io.containerd.grpc.v1.cri".cni]
            bin_dir = "{TOOLS}/debian/usr/lib/cni"
            conf_dir = "{at}/cni"
        """)
        self.start("containerd", "containerd", f"--config={at}/containerd.toml")
        until(self.socket.exists, "containerd listens")
        write_busybox_image(at / "pause.tar", PAUSE_IMAGE, Entrypoint=["/bin/sleep", "inf"])
        self.load_image(at / "pause.tar")

    def _start_agents(self):
        at, config = self.folder, f"--kubeconfig={self.kubeconfig}"
        alone = config, "--leader-elect=false", "--secure-port=0"
        self.start(
            "manager",
            "kube-controller-manager",
            *alone,
            "--kube-api-qps=200",
            f"--service-account-private-key-file={at}/accounts.key",
            f"--root-ca-file={at}/ca.crt",
            f"--flex-volume-plugin-dir={at}/flex",
        )
        self.start("scheduler", "kube-scheduler", *alone)
        kubelet = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": f"unix://{self.socket}",
            "cgroupDriver": "cgroupfs",
            "failCgroupV1": False,
            "failSwapOn": False,
            "resolvConf": "",
            "makeIPTablesUtilChains": False,
            "volumePluginDir": f"{at}/flex",
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "100Mi"},
            # So that no test's fork can run away.
            "podPidsLimit": 2048,
            "authentication": {"x509": {"clientCAFile": f"{at}/ca.crt"}},
        }
        (at / "kubelet.json").write_text(json.dumps(kubelet))
        self.start(
            "kubelet", "kubelet", config, f"--config={at}/kubelet.json", f"--node-ip={ADDRESS}"
        )
        self.start(
            "proxy",
            *("kube-proxy", config, "--proxy-mode=nftables", f"--cluster-cidr={PODS}"),
            *("--conntrack-max-per-core=0", "--oom-score-adj=0"),
        )
        self.start(
            "controller",
            *("agent-sandbox-controller", "--extensions", "--leader-elect=false"),
            *("--metrics-bind-address=0", "--health-probe-bind-address=0"),
        )

    def _make_volumes(self):
        def volume(number):
            (path := self.folder / f"volumes/{number}").mkdir(parents=True)
            here = {"key": "kubernetes.io/hostname", "operator": "Exists"}
            spec = {
                "capacity": {"storage": "100Gi"},
                "accessModes": ["ReadWriteOnce"],
                "local": {"path": str(path)},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
            }
            metadata = {"name": f"volume-{number}"}
            return {
                "apiVersion": "v1",
                "kind": "PersistentVolume",
                "metadata": metadata,
                "spec": spec,
            }

        self.create(*map(volume, range(VOLUMES)))

    def _takes_pods(self):
        nodes = self.get("nodes")["items"]
        return nodes and not nodes[0]["spec"].get("taints")

    def __enter__(self):
        try:
            self._enter_namespaces()
            self._start_control_plane()
            self._start_runtime()
            self.load_image(TOOLS / "guest.tar")
            until(self.is_ready, "the API server is ready")
            self.kubectl("create", "-f", TOOLS / "crds")
            self.kubectl("wait", "--for=condition=Established", "crd", "--all")
            self._start_agents()
            self._make_volumes()
            until(self._takes_pods, "the node takes pods")
            self.start(
                "router",
                *("kube-router", f"--kubeconfig={self.kubeconfig}", "--hostname-override=node"),
                *("--run-router=false", "--run-service-proxy=false", "--enable-cni=false"),
                *(f"--service-cluster-ip-range={SERVICES}", "--health-port=0"),
            )
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        if self.pid:
            os.kill(self.pid, signal.SIGKILL)
        for process in *self.daemons.values(), *filter(None, [self.launcher]):
            process.wait()

        def is_clear():
            for cgroup in self.cgroups:
                for folder, _, _ in os.walk(cgroup, topdown=False):
                    with contextlib.suppress(OSError):
                        os.rmdir(folder)
            return not any(cgroup.exists() for cgroup in self.cgroups)

        until(is_clear, "the node's cgroups are gone")
        run("ip", "link", "delete", "cni0")


if __name__ == "__main__":
    # For scripts/setup, with a tar of Debian's files.
    path = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    write_image(TOOLS / "guest.tar", GUEST_IMAGE, TOOLS / "root.tar", Env=[path])
