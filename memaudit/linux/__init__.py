"""The running system: its C library, /proc and /sys, and its programs."""
