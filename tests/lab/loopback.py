"""The lab without root: each host is an unprivileged sshd on a loopback port."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

from lab.servers import free_port
from lab.sshd import THIS_PYTHON, Site, SshHost, agent_pids, link_python, sshd_program
from lab.tools import CACHE, library_path, unpack

_NOBODY = 65534


class LoopbackHost(SshHost):
    address = "127.0.0.1"

    def start(self):
        # nss_wrapper gives sshd an account of our making, so the real home and its start-up files stay out.
        sshd, libraries = sshd_program(), []
        wrapper = next(unpack("libnss-wrapper").glob("usr/lib/*/libnss_wrapper.so"))
        uid, gid = (os.geteuid(), os.getegid()) if os.geteuid() else (_NOBODY, _NOBODY)
        if sshd.is_relative_to(CACHE):  # copied, as the checkout may be closed to `nobody`
            root = shutil.copytree(unpack("openssh-server"), self.folder / "sshd", symlinks=True)
            sshd, libraries = root / "usr/sbin/sshd", [library_path(root)]
        (self.folder / "passwd").write_text(f"lab:*:{uid}:{gid}::{self.home}:/bin/sh\n")
        (self.folder / "group").write_text(f"lab:x:{gid}:\n")
        link_python(self.bin, THIS_PYTHON)
        self.port = free_port()
        daemon = self._sshd_command(sshd, [f"{self.address}:{self.port}"], f"{self.bin}:/usr/bin:/bin", None)
        env = {
            "LD_PRELOAD": shutil.copy(wrapper, self.folder),
            "LD_LIBRARY_PATH": ":".join(libraries),
            "NSS_WRAPPER_PASSWD": str(self.folder / "passwd"),
            "NSS_WRAPPER_GROUP": str(self.folder / "group"),
        }
        account = {}
        if os.geteuid() == 0:
            account = {"user": uid, "group": gid, "extra_groups": []}
            self.folder.parent.chmod(0o711)
            for path in (self.folder, self.home, self.folder / "host_key"):
                os.chown(path, uid, gid)
        # The shell ends sshd when its input closes, so that not even a killed test leaves one behind.
        self._holder = subprocess.Popen(
            ["/bin/sh", "-c", '"$@" </dev/null & read _; kill $!; wait', "sh", *daemon],
            stdin=subprocess.PIPE,
            env=env,
            cwd=self.folder,
            start_new_session=True,
            **account,
        )
        self.wait_for_sshd()

    def agents(self, role=None):
        return agent_pids(lambda pid: bytes(self.home) in Path(f"/proc/{pid}/cmdline").read_bytes(), role)

    def stop(self):
        self._holder.communicate()
        for pid in self.agents():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, 9)


class LoopbackLab(Site):
    def add_host(self, name, **entry):
        host = LoopbackHost(self, name)
        host.start()
        self._enrol(host, host.address, host.port, "lab", **entry)
        return host

    def _stop(self):
        for host in self.hosts.values():
            host.stop()
