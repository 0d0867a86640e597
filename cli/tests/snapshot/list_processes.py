"""Prints what psutil reports for each process but this one."""

import os

import psutil

STABLE: list[str] = [
    "pid",
    "ppid",
    "name",
    "exe",
    "cmdline",
    "status",
    "username",
    "uids",
    "gids",
    "num_threads",
    "memory_info",
    "cpu_times",
    "create_time",
    "threads",
    "io_counters",
]

for process in psutil.process_iter():
    known: dict[str, object] = process.as_dict(STABLE)
    if known["status"] != psutil.STATUS_ZOMBIE:
        # What a snapshot lacks must give AccessDenied, which as_dict ignores, and no other error.
        process.as_dict()
    if process.pid != os.getpid():
        print(ascii([known[key] for key in STABLE]))
print(psutil.boot_time(), psutil.virtual_memory().total, psutil.swap_memory().total)
