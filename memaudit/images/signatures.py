"""What a file is, from its first bytes."""

from memaudit.images import compression, elf, lime, swap

LIBVIRT_UNFINISHED = b"LibvirtQemudPart"
FOREIGN = ("xen", "savevm", "windows32", "windows64")

_WRAPPERS = {b"AVML": "avml", b"LibvirtQemudSave": "libvirt", LIBVIRT_UNFINISHED: "libvirt"}
_CPIO = (b"070701", b"070702", b"070707")
_FORMATS = {
    "lime": (lime.MAGIC,),
    "kdump": (b"KDUMP   ", b"makedumpfile\0"),
    "savevm": (b"QEVM",),
    "windows32": (b"PAGEDUMP",),
    "windows64": (b"PAGEDU64",),
    "vmware-state": (
        b"\xd0\xbe\xd2\xbe",
        b"\xd1\xba\xd1\xba",
        b"\xd2\xbe\xd2\xbe",
        b"\xd3\xbe\xd3\xbe",
    ),
    "archive": (b"PK\x03\x04", b"7z\xbc\xaf\x27\x1c", b"Rar!\x1a\x07", b"!<arch>\n", *_CPIO),
    "compressed": (
        b"\x04\x22\x4d\x18",
        b"\x02\x21\x4c\x18",
        b"\x89LZO\0",
        b"LZIP\x01",
        b"\x1f\x9d\x90",
        # .lzma starts with its settings and the size of its dictionary.
        *(b"\x5d" + (1 << bits).to_bytes(4, "little") for bits in range(16, 31)),
        b"\xff\x06\0\0sNaPpY",
    ),
    "evidence-file": (b"EVF\x09\r\n\xff\0", b"EVF2\r\n\x81\0", b"AFF10\r\n\0"),
    "qcow2": (b"QFI\xfb",),
    "saved-state": (
        b"\x7fVirtualBox SavedState",
        b"Xen saved domain",
        b"DISKDUMP",
        b"MDMP\x93\xa7",
    ),
    "windows-hibernation": (b"hibr", b"HIBR", b"wake\0", b"WAKE\0", b"RSTR"),
    "encrypted": (b"age-encryption.org/", b"-----BEGIN PGP MESSAGE", b"Salted__", b"LUKS\xba\xbe"),
}
UNDECODED = {
    "vmware-state": "this is VMware's state file; scan the .vmem beside it",
    "archive": "this is an archive; extract the image",
    "compressed": "this compression is not supported; pipe it in through its decompressor",
    "evidence-file": "this is an EWF or AFF file; export it as a raw image",
    "qcow2": "this is a qcow2 disk; start its guest and capture that",
    "saved-state": "this kind of saved state is not supported; take an ELF dump",
    "windows-hibernation": "this is a Windows hibernation file; convert it to a raw image",
    "encrypted": "this file is encrypted; pipe it in decrypted",
}


def wrapper(head: bytes) -> str | None:
    named = (name for magic, name in _WRAPPERS.items() if head.startswith(magic))
    return next(named, None) or compression.recognise(head)


def image_format(head: bytes) -> str:
    if elf.is_core(head):
        return "xen" if b"Xen\0" in head[:8192] and head[56:58] == b"\0\0" else "elf"
    if head[257:262] == b"ustar":
        return "archive"
    named = (name for name, magics in _FORMATS.items() if head.startswith(magics))
    return next(named, "swap" if swap.page_size(head) else "flat")
