"""Where training runs: the device, the process and its memory, and the group of workers."""
