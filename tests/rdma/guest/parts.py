"""What the guest is made of. All is unpacked into .cache, and nothing is installed."""

import lzma
import os
import re
import shutil
import subprocess
from pathlib import Path

from lab.tools import CACHE, library_path, missing, unpack

# Linux 6.1, Debian 12's default, never gets SMC-R onto Soft-RoCE.
_KERNEL = "linux-image-6.12-amd64"
_MODULES = (
    *("9p", "9pnet_virtio", "virtio_console", "veth", "crc32_generic"),
    *("rdma_rxe", "rdma_ucm", "smc", "smc_diag"),
)
_RDMA_CORE = "rdma-core=65"


def qemu():
    """Its argv, and what it needs in its environment."""
    root = unpack("qemu-system-x86", "qemu-system-common", "qemu-system-data", "seabios")
    argv = [
        root / "usr/bin/qemu-system-x86_64",
        "-L",
        root / "usr/share/qemu",
        "-L",
        root / "usr/share/seabios",
    ]
    modules = root / "usr/lib/x86_64-linux-gnu/qemu"
    return argv, {"LD_LIBRARY_PATH": library_path(root), "QEMU_MODULE_DIR": str(modules)}


def kernel():
    """The image, and the folder of its modules. The package only depends on the one that holds them."""
    for root in (unpack(_KERNEL), Path("/")):
        for image in root.glob("boot/vmlinuz-6.12.*"):
            return image, root / "lib/modules" / image.name.removeprefix("vmlinuz-")
    return missing(f"a kernel image, which {_KERNEL} did not bring")


def new_rdma_core():
    """The prefix of conda-forge's rdma-core."""
    prefix = CACHE / _RDMA_CORE.replace("=", "-")
    if not (prefix / "complete").exists():
        if not shutil.which("micromamba"):
            missing(f"micromamba, to fetch {_RDMA_CORE} from conda-forge")
        shutil.rmtree(prefix, ignore_errors=True)
        argv = ["micromamba", "create", "-q", "-y", "-p", prefix, "-c", "conda-forge", _RDMA_CORE]
        env = os.environ | {"MAMBA_ROOT_PREFIX": str(CACHE / "micromamba"), "MAMBA_REGISTER_ENVS": "false"}
        fetch = subprocess.run(argv, env=env, capture_output=True, text=True, timeout=600)
        if fetch.returncode:
            missing(f"{_RDMA_CORE} from conda-forge: {fetch.stderr[-300:]}")
        (prefix / "complete").touch()
    return prefix


def old_rdma_core():
    """The folder of Debian 12's libraries, of release 44, and the environment in which they find rxe."""
    root = unpack("librdmacm1", "libibverbs1", "ibverbs-providers")
    folder = root / "usr/lib/x86_64-linux-gnu"
    return folder, {"LD_LIBRARY_PATH": f"{library_path(root)}:{folder}/libibverbs", "RDMAV_DRIVERS": "rxe"}


def copy_programs(root, programs):
    """Makes `root` a file system that has these programs, which `tool` has found, and their libraries."""
    for folder in ("usr/sbin", "lib", "lib64"):
        (root / folder).mkdir(parents=True)
    for program in programs:
        env = dict(os.environ)
        if program.parent.name == "wrappers":
            env["LD_LIBRARY_PATH"] = library_path(program.parents[1])
            program = next(program.parents[1].glob(f"**/*bin/{program.name}"))
        shutil.copy(program, root / "usr/sbin")
        listed = subprocess.run(["ldd", program], env=env, capture_output=True, text=True).stdout
        for library in map(Path, re.findall(r"(/\S+) \(0x", listed)):
            if not (
                copy := root / ("lib64" if "ld-linux" in library.name else "lib") / library.name
            ).exists():
                shutil.copy(library, copy)


def initramfs(folder, modules, script, more_modules=()):
    """An archive of `folder`/initramfs, whose init loads the modules and then goes on with `script`."""
    busybox = next(unpack("busybox-static").glob("**/bin/busybox"))
    tree = folder / "initramfs"
    tree.mkdir(exist_ok=True)
    shutil.copy(busybox, tree)
    files = {file.name.split(".")[0].replace("-", "_"): file for file in modules.rglob("*.ko.xz")}
    built_in = {Path(line).stem for line in (modules / "modules.builtin").read_text().split()}
    loaded = []

    def add(name):
        if name in loaded or name in built_in:
            return
        code = lzma.decompress(files[name].read_bytes())
        for needed in filter(None, re.search(rb"\0depends=([^\0]*)", code)[1].decode().split(",")):
            add(needed.replace("-", "_"))
        (tree / f"{name}.ko").write_bytes(code)
        loaded.append(name)

    for name in (*_MODULES, *more_modules):
        add(name)
    loading = "".join(f"/busybox insmod /{name}.ko\n" for name in loaded)
    (tree / "init").write_text(f"#!/busybox sh\nset -e\n{loading}{script}")
    (tree / "init").chmod(0o755)
    names = "\n".join(str(file.relative_to(tree)) for file in sorted(tree.rglob("*"))).encode()
    archive = subprocess.run(
        [busybox, "cpio", "-o", "-H", "newc"], input=names, cwd=tree, capture_output=True, check=True
    )
    (folder / "initramfs.cpio").write_bytes(archive.stdout)
    return folder / "initramfs.cpio"
