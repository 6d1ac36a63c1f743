"""Every decision, and no I/O: no socket, thread, sleep or clock. Start at `engine`."""
