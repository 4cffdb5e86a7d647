"""Debian's unstripped vmlinux for a lab kernel. The download is most of a gigabyte."""

import shutil

from memaudit.lab.cache import cached


def fetch_vmlinux(kernel):
    def fill(folder):
        (folder / "all").mkdir()
        kernel.archive.unpack([f"linux-image-{kernel.release}-dbg"], folder / "all")
        (folder / f"all/usr/lib/debug/boot/vmlinux-{kernel.release}").rename(folder / "vmlinux")
        shutil.rmtree(folder / "all")

    return cached(f"vmlinux-{kernel.release}", fill) / "vmlinux"
