"""Prints what psutil reports for the machine, and for process 2."""

import psutil

server: psutil.Process = psutil.Process(2)
print(
    psutil.pids(),
    psutil.boot_time(),
    psutil.virtual_memory().total,
    len(psutil.cpu_times(percpu=True)),
)
print(
    server.name(),
    server.ppid(),
    server.username(),
    server.status(),
    server.cmdline(),
    server.exe(),
)
print(
    server.cpu_times().user,
    server.cpu_times().system,
    server.memory_info().rss,
    server.create_time(),
)
print([tuple(thread) for thread in server.threads()])
print(sorted((child.name(), child.status()) for child in server.children()))
