"""Several hosts on one machine: network namespaces, joined only to each other. It needs root."""

import shutil
import subprocess
import uuid

from harness.rig import Running

# `ip netns exec` gives each command mounts of its own.
AS_HOST = 'hostname "$1" && mount --bind "$2" /etc/hosts && shift 2 && exec "$@"'


def ip(command):
    subprocess.run([shutil.which("ip") or "/sbin/ip", *command.split()], check=True)


class Network:
    def __init__(self, folder, *hosts):
        self._folder = folder
        self._id = f"pixmill-{uuid.uuid4().hex[:6]}"
        self._addresses = {host: f"10.203.0.{n}" for n, host in enumerate(hosts, start=1)}
        self._namespaces = []
        self.processes = []
        lines = [f"{address} {host}\n" for host, address in self._addresses.items()]
        (folder / "hosts").write_text("".join(["127.0.0.1 localhost\n", *lines]))

    def __enter__(self):
        try:
            self._add(self._id)
            ip(f"-n {self._id} link add switch up type bridge")
            for host, address in self._addresses.items():
                self._add(name := f"{self._id}-{host}")
                ip(f"-n {self._id} link add name {host} type veth peer name eth0 netns {name}")
                ip(f"-n {self._id} link set dev {host} master switch up")
                ip(f"-n {name} address add {address}/24 dev eth0")
                ip(f"-n {name} link set eth0 up")
                ip(f"-n {name} link set lo up")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
        for name in self._namespaces:
            ip(f"netns delete {name}")

    def cut(self, host):
        """At the switch, so that its packets vanish and nothing tells it."""
        ip(f"-n {self._id} link set dev {host} nomaster")

    def restore(self, host):
        ip(f"-n {self._id} link set dev {host} master switch")

    def start(self, host, arguments, variables):
        log = self._folder / f"{host}-{len(self.processes)}.log"
        self.processes.append(Running(self._on(host, arguments), variables, log))
        return self.processes[-1]

    def run(self, host, arguments, variables):
        command = self._on(host, arguments)
        return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=120)

    def logs(self):
        return "\n".join(f"{one.log.name}: {one.log.read_text()[-1500:]}" for one in self.processes)

    def _add(self, namespace):
        ip(f"netns add {namespace}")
        self._namespaces.append(namespace)

    def _on(self, host, arguments):
        inside = ["ip", "netns", "exec", f"{self._id}-{host}", "unshare", "--uts"]
        return [*inside, "sh", "-c", AS_HOST, "-", host, self._folder / "hosts", *arguments]
