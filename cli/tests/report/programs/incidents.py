"""Stages the incident, or the healthy workload, that its first argument names.

When that is under way it prints a line with the IDs that a report should name, and goes on until it
is killed.
"""

import concurrent.futures
import ctypes
import fcntl
import mmap
import os
import queue
import resource
import select
import signal
import socket
import struct
import sys
import threading
import time

libc = ctypes.CDLL(None)


def ready(*ids):
    print(os.getpid(), *ids, flush=True)


def name(text):
    libc.prctl(15, text.encode())


def thread(text, body):
    """Starts a named thread, and returns its TID."""
    named = threading.Event()
    started = threading.Thread(target=lambda: (name(text), named.set(), body()))
    started.start()
    named.wait()
    return started.native_id


def child(body):
    pid = os.fork()
    if pid == 0:
        body()
        os._exit(0)
    return pid


def forever(step, pause=0):
    while True:
        step()
        if pause:
            time.sleep(pause)


def spin():
    while True:
        pass


def rest():
    forever(signal.pause)


def cpu():
    thread("logger", rest)
    ready(thread("compress", spin))


def kernel_cpu():
    source = open("/dev/urandom", "rb", buffering=0)
    ready()
    forever(lambda: source.read(1 << 20))


def thread_churn():
    def job():
        brief = threading.Thread(target=lambda: (name("request"), sum(range(300_000))))
        brief.start()
        brief.join()

    ready()
    forever(job)


def crowded():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    ready(*[child(spin) for _ in range(4)])


def mutex():
    lock = ctypes.create_string_buffer(64)
    held = threading.Event()
    holder = thread("holder", lambda: (libc.pthread_mutex_lock(lock), held.set(), time.sleep(999)))
    held.wait()
    for number in range(4):
        thread(f"worker-{number}", lambda: libc.pthread_mutex_lock(lock))
    ready(holder)


def deadlock():
    locks, both = [ctypes.create_string_buffer(64) for _ in range(2)], threading.Barrier(3)

    def take(first, second):
        libc.pthread_mutex_lock(first)
        both.wait()
        libc.pthread_mutex_lock(second)

    tids = thread("left", lambda: take(*locks)), thread("right", lambda: take(*locks[::-1]))
    both.wait()
    ready(*tids)


def python_lock():
    lock = threading.Lock()

    def step():
        with lock:
            time.sleep(0.05)

    ready(*[thread(f"worker-{number}", lambda: forever(step)) for number in range(8)])


def interpreter_lock():
    ready(*[thread(f"worker-{number}", spin) for number in range(8)])


def ofd_lock(path):
    def take():
        request = struct.pack("hhqqi", fcntl.F_WRLCK, 0, 0, 0, 0)
        fcntl.fcntl(os.open(path, os.O_CREAT | os.O_RDWR), fcntl.F_OFD_SETLKW, request)

    taken, tell = os.pipe()
    holder = child(lambda: (take(), os.write(tell, b"."), rest()))
    os.read(taken, 1)
    child(take), child(take)
    ready(holder)


def semaphore():
    semid = libc.semget(0, 1, 0o1600)
    change = lambda by: libc.semop(semid, struct.pack("Hhh", 0, by, 0), 1)
    change(1), change(-1)
    for _ in range(3):
        child(lambda: change(-1))
    ready()


def polled_lock(path):
    def poll():
        file = os.open(path, os.O_RDWR)
        while True:
            try:
                return fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                time.sleep(0.02)

    def hold():
        fcntl.lockf(os.open(path, os.O_CREAT | os.O_RDWR), fcntl.LOCK_EX)
        os.write(tell, b".")
        rest()

    taken, tell = os.pipe()
    holder = child(hold)
    os.read(taken, 1)
    child(poll), child(poll)
    ready(holder)


def full_pipe():
    """Starts a reader that never reads, as a pager does, and a writer."""
    source, sink = os.pipe()
    reader = child(lambda: (os.close(sink), rest()))
    os.close(source)
    child(lambda: forever(lambda: os.write(sink, bytes(4096))))
    ready(reader)


def crash_loop():
    def crash():
        while time.process_time() < 0.025:
            pass
        os._exit(1)

    ready()
    forever(lambda: os.waitpid(child(crash), 0), 0.25)


def collector():
    """Threads that are named as a JVM's. The one that collects garbage spins, and others queue."""
    thread("GC Thread#0", spin)
    mutex()


def reread(path):
    with open(path, "w+b", buffering=0) as file:
        for _ in range(64):
            file.write(b"x" * (1 << 20))
            os.fsync(file.fileno())
        ready()
        forever(lambda: file.read(1 << 20) or file.seek(0))


def write(path):
    block = bytes(1 << 20)

    def fill():
        with open(path, "wb", buffering=0) as file:
            for _ in range(32):
                file.write(block)
            os.fsync(file.fileno())

    thread("logger", rest)
    ready(thread("flusher", lambda: forever(fill)))


def vfork(fifo):
    os.mkfifo(fifo)
    ready()
    actions = [(os.POSIX_SPAWN_OPEN, 5, fifo, os.O_RDONLY, 0)]
    os.posix_spawn("/bin/true", ["true"], {}, file_actions=actions)


def leak(make):
    kept = []
    ready()
    forever(lambda: kept.append(make()), 0.04)


def memory_leak():
    leak(lambda: b"x" * (1 << 20))


def thread_leak():
    leak(lambda: thread("session", rest))


def descriptor_leak():
    resource.setrlimit(resource.RLIMIT_NOFILE, (4000, 4000))
    leak(socket.socket)


def zombie_leak():
    leak(lambda: child(lambda: None))


def descriptors_used_up():
    resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
    while os.dup(1) < 96:
        pass
    ready()


def hold_memory(mebibytes):
    global kept
    kept = b"x" * (int(mebibytes) << 20)
    ready()


def out_of_memory():
    def hog():
        kept = []
        forever(lambda: kept.append(b"x" * (8 << 20)), 0.01)

    ready()
    forever(lambda: os.waitpid(child(lambda: (name("hog"), hog())), 0))


def page(path):
    with open(path, "w+b") as file:
        file.write(b"x" * (1 << 20))
        file.flush()
        os.fsync(file.fileno())
        ready()
        while True:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as pages:
                pages.madvise(mmap.MADV_RANDOM)
                pages[:: mmap.PAGESIZE]


def healthy():
    """Idle pools of three sorts, a pool with a little work, an event loop, and a full-grown heap."""
    global kept
    kept = b"x" * (64 << 20)
    jobs, never, gate = queue.Queue(), threading.Event(), threading.Barrier(8)
    semid = libc.semget(0, 1, 0o1600)
    libc.semctl(semid, 0, 16, 0)
    for number in range(3):
        child(lambda: libc.semop(semid, struct.pack("Hhh", 0, -1, 0), 1))
    for number in range(8):
        thread(f"queue-{number}", jobs.get)
        thread(f"event-{number}", never.wait)
    thread("loop", lambda: forever(lambda poller=select.epoll(): poller.poll(0.05)))
    pool = concurrent.futures.ThreadPoolExecutor(8, initializer=lambda: name("pool"))
    list(pool.map(lambda _: gate.wait(), range(8)))
    ready()
    forever(lambda: pool.submit(time.sleep, 0.04).result())


globals()[sys.argv[1]](*sys.argv[2:])
rest()
