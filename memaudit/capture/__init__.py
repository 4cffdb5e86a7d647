"""Live sources: this machine, one of its processes, or a virtual machine seen from outside."""
