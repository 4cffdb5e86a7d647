"""Throwaway QEMU guests that run this machine's installed programs on a Debian kernel."""
