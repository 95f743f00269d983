"""A cluster on one machine. This process is the user's laptop and hosts the servers. Each node has its own network."""

import json
import os
import secrets
import socket
import subprocess
import time
from contextlib import suppress

import psutil

SERVERS, HEAD = "10.77.0.1", "10.77.0.2"
NODES = (HEAD, "10.77.0.3")
S3_KEY, S3_SECRET, PASSWORD = "testbed-key", "testbed/s3+se@cr=et", "testbed/mlflow#password"
GCS, DASHBOARD, MLFLOW = f"{HEAD}:6379", f"http://{HEAD}:8265", f"http://{SERVERS}:5000"


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return found


def _listens(host, port):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


def _ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


class Testbed:
    """`laptop` is a folder that no node sees, `shared` one that all do, and `private` one that each has for itself."""

    __test__ = False

    def __init__(self, root, patch):
        self.root, self._processes, self._nodes, self._links = root, [], {}, 0
        self.laptop, self.shared, self.private, home = (root / name for name in ("laptop", "shared", "own", "home"))
        for folder in (self.laptop, self.shared, self.private, home, root / "s3", root / "postgres"):
            folder.mkdir()
        root.chmod(0o755)
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        environment = {
            "HOME": home,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_USAGE_STATS_ENABLED": 0,
            "RAY_health_check_period_ms": 1000,
            "RAY_health_check_failure_threshold": 3,
            "AWS_EC2_METADATA_DISABLED": "true",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_MODEL_CATALOG_URI": "",
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
            "MLFLOW_ENABLE_AI_GATEWAY": "false",
        }
        for name, value in environment.items():
            patch.setenv(name, str(value))
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            patch.delenv(name)

    def __enter__(self):
        _ip("link set lo up", "link add hub type bridge", f"addr add {SERVERS}/24 dev hub", "link set hub up")
        self._start_s3()
        self._start_mlflow()
        self.start_nodes()
        wait_until(lambda: _listens(SERVERS, 5000) and _listens(SERVERS, 8333))
        command = ["weed", "shell", f"-master={SERVERS}:9333"]
        subprocess.run(command, input=b"s3.bucket.create -name radar", check=True, capture_output=True)
        return self

    def __exit__(self, *_):
        for process in self._processes:
            with suppress(psutil.NoSuchProcess):
                for each in [*psutil.Process(process.pid).children(recursive=True), process]:
                    each.kill()

    def bucket(self, name):
        options = f"endpoint_override={SERVERS}:8333&scheme=http&region=us-east-1"
        return f"s3://{S3_KEY}:{S3_SECRET}@radar/{name}?{options}"

    def start_nodes(self):
        """All that are down. Each has one CPU and one logical GPU."""
        for address in (address for address in NODES if address not in self._nodes):
            role = (
                f"--head --dashboard-host={HEAD} --temp-dir={self.private}/r" if address == HEAD else f"--address={GCS}"
            )
            machine = "--num-cpus=1 --num-gpus=1 --object-store-memory=500000000 --resources='{\"TPU\": 0}'"
            self._nodes[address] = self.host(address, f"ray start --block {role} --node-ip-address={address} {machine}")
        for address in NODES:
            wait_until(lambda address=address: "Ray runtime started" in (self.root / f"{address}.log").read_text())

    def host(self, address, command):
        """A new machine that runs the shell's `command`."""
        script = f"""
            until ip link show eth0 >/dev/null 2>&1; do sleep 0.05; done
            ip link set lo up; ip addr add {address}/24 dev eth0; ip link set eth0 up
            mount -t tmpfs none {self.laptop}; mount -t tmpfs none {self.private}; cd {self.private}
            exec {command}
        """
        isolation = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
        host = self.spawn(address, [*isolation, "sh", "-c", script])
        wait_until(psutil.Process(host.pid).children)
        self._links += 1
        host.link, mac = f"to{self._links}", f"02:00:00:00:00:0{address[-1]}"
        _ip(f"link add {host.link} type veth peer eth0 address {mac} netns {host.pid}")
        _ip(f"link set {host.link} master hub up")
        return host

    def kill_node(self, address):
        """Without warning, as a pre-emption does. The cluster does not outlive its head."""
        for each in NODES if address == HEAD else [address]:
            node = self._nodes.pop(each)
            processes = psutil.Process(node.pid).children()
            node.kill()
            node.wait()
            psutil.wait_procs(processes, timeout=1)

    def processes(self):
        """On all nodes."""
        return [each for node in self._nodes.values() for each in psutil.Process(node.pid).children(recursive=True)]

    def bytes_sent_to(self, address):
        return psutil.net_io_counters(pernic=True)[self._nodes[address].link].bytes_sent

    def on_head(self, *command):
        """A command line that runs `command` on the head node."""
        (first,) = psutil.Process(self._nodes[HEAD].pid).children()
        return ["nsenter", f"--target={first.pid}", "--net", "--mount", "--pid", "--wd", *map(str, command)]

    def database_dump(self):
        return subprocess.check_output(["pg_dump", "-h", "127.0.0.1", "-U", "mlflow", "postgres"], text=True)

    def spawn(self, name, command, **options):
        with (self.root / f"{name}.log").open("w") as log:
            options |= {"stdout": log, "stderr": log, "cwd": self.root, "env": os.environ | {"PYTHONUNBUFFERED": "1"}}
            self._processes.append(subprocess.Popen(list(map(str, command)), **options))
        return self._processes[-1]

    def _start_s3(self):
        user = {"name": "user", "credentials": [{"accessKey": S3_KEY, "secretKey": S3_SECRET}], "actions": ["Admin"]}
        (self.root / "s3.json").write_text(json.dumps({"identities": [user]}))
        options = [f"-ip={SERVERS}", "-dir=s3", "-s3", "-s3.config=s3.json", "-master.volumeSizeLimitMB=256"]
        self.spawn("s3", ["weed", "server", *options, "-volume.max=40", "-master.telemetry=false"])

    def _start_mlflow(self):
        data = self.root / "postgres"
        os.chown(data, 65534, 65534)  # PostgreSQL refuses root.
        assert self.spawn("initdb", ["initdb", "-D", data, "-U", "mlflow", "--no-sync"], user=65534).wait() == 0
        self.spawn("postgres", ["postgres", "-D", data, "-k", data, "-h", "127.0.0.1", "-F"], user=65534)
        wait_until(lambda: subprocess.run(["pg_isready", "-q", "-h", "127.0.0.1", "-U", "mlflow"]).returncode == 0)
        store = ["--backend-store-uri", "postgresql+psycopg2://mlflow@127.0.0.1/postgres"]
        listening = ["--host", SERVERS, "--workers", 1, "--allowed-hosts", f"{SERVERS}:5000"]
        self.spawn("mlflow", ["mlflow", "server", *store, *listening, "--artifacts-destination", "artifacts"])
