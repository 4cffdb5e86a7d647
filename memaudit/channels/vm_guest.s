# The whole system that the `vm` channel boots: a Multiboot kernel for 32-bit x86.
# It reads its disk into RAM, draws each page on the display, sends the page from there
# through the network card, and powers off. To rebuild vm_guest.hex:
#
#   as --32 vm_guest.s -o vm_guest.o
#   ld -m elf_i386 -Ttext 0x100000 --oformat binary vm_guest.o -o vm_guest.bin
#   od -An -v -tx1 vm_guest.bin >vm_guest.hex

.intel_syntax noprefix
.code32
.global _start

.set STACK, 0x200000
.set DISK_QUEUE, 0x200000
.set NET_QUEUE, 0x204000
.set ZEROS, 0x208000            # serves as either device's request header
.set DISK_STATUS, 0x209000
.set DATA, 0x400000
.set PAGE, 4096
.set SCREEN_SIZE, 0x200000

# PCI slots, as vm.py assigns them.
.set DISPLAY_SLOT, 2
.set DISK_SLOT, 3
.set NET_SLOT, 4

# Legacy virtio: registers, and the layout of a queue of 256.
.set QUEUE_PAGE, 8
.set QUEUE_SELECT, 14
.set QUEUE_NOTIFY, 16
.set STATUS, 18
.set DISK_SECTORS, 20
.set AVAILABLE_INDEX, PAGE + 2
.set USED_INDEX, 2 * PAGE + 2
.set NEXT, 1
.set WRITABLE, 2

.macro send port, value, register=ax
    lea edx, [\port]
    mov eax, \value
    out dx, \register
.endm

.macro descriptor queue, number, address, size, flags
    mov dword ptr [\queue + 16 * \number], \address
    mov dword ptr [\queue + 16 * \number + 8], \size
    mov dword ptr [\queue + 16 * \number + 12], ((\number + 1) << 16) | \flags
.endm

# Leaves the device's first resource in ebx.
.macro find slot
    send 0xCF8, (0x80000010|(\slot<<11)), eax
    mov dl, 0xFC
    in eax, dx
    and al, 0xF0
    mov ebx, eax
.endm

.macro start_device slot, number, queue
    find \slot
    send ebx+STATUS, 0, al
    send ebx+STATUS, 3, al      # a driver is here
    send ebx+QUEUE_SELECT, \number
    send ebx+QUEUE_PAGE, \queue/PAGE, eax
    send ebx+STATUS, 7, al      # and ready
.endm

# Offers the chain that starts at descriptor 0, and waits until the device has used it.
.macro submit number, queue
    inc word ptr [\queue + AVAILABLE_INDEX]
    send ebx+QUEUE_NOTIFY, \number
    mov ax, [\queue + AVAILABLE_INDEX]
1:  cmp ax, [\queue + USED_INDEX]
    jne 1b
.endm

.macro set_display index, value
    send 0x1CE, \index
    send 0x1CF, \value
.endm

header:
    .long 0x1BADB002, 0x10000, -(0x1BADB002 + 0x10000)
    .long header, header, 0, 0, _start

_start:
    cld
    mov esp, STACK

    start_device DISK_SLOT, 0, DISK_QUEUE
    lea edx, [ebx + DISK_SECTORS]
    in eax, dx
    shl eax, 9
    mov ebp, eax                # the size of the data
    descriptor DISK_QUEUE, 0, ZEROS, 16, NEXT
    descriptor DISK_QUEUE, 1, DATA, ebp, (NEXT|WRITABLE)
    descriptor DISK_QUEUE, 2, DISK_STATUS, 1, WRITABLE
    submit 0, DISK_QUEUE

    set_display 1, 1024
    set_display 2, 768
    set_display 3, 24           # bits a pixel: no padding
    set_display 4, 0x41         # on, with a linear frame buffer
    send 0x3C0, 0x20, al        # not blanked
    find DISPLAY_SLOT
    push ebx

    start_device NET_SLOT, 1, NET_QUEUE
    descriptor NET_QUEUE, 0, ZEROS, 10, NEXT
    mov esi, DATA
next_page:
    mov edi, esi
    and edi, SCREEN_SIZE - 1
    add edi, [esp]
    descriptor NET_QUEUE, 1, edi, PAGE, 0
    mov ecx, PAGE / 4
    rep movsd
    submit 1, NET_QUEUE
    sub ebp, PAGE
    ja next_page

    send 0x604, 0x2000          # ACPI: power off
2:  hlt
    jmp 2b
