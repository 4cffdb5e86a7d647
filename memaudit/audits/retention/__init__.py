"""Whether RAM keeps data across a reboot or a time without power."""
