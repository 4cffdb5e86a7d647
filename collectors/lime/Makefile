# Builds lime.ko in the current folder, from the source in Debian's lime-forensics-dkms:
#
#     make -f /path/to/this/Makefile [SOURCE=folder] [HEADERS=folder]

SOURCE ?= $(lastword $(sort $(wildcard /usr/src/lime-forensics-*)))
HEADERS ?= /lib/modules/$(shell uname -r)/build

lime.ko:
	mkdir -p build
	cp "$(SOURCE)"/*.c "$(SOURCE)"/*.h build
	printf 'obj-m := lime.o\nlime-objs := %s\n' "$$(cd build && echo *.c | sed 's/\.c/.o/g')" \
		>build/Kbuild
	$(MAKE) -C "$(HEADERS)" M="$(CURDIR)/build" CONFIG_DEBUG_INFO_BTF_MODULES= modules
	strip --strip-debug -o $@ build/lime.ko
	rm -r build
