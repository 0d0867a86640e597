"""A child takes a semaphore, leaves a message and some memory, and is killed."""

import os
import signal

import sysv_ipc

queue: sysv_ipc.MessageQueue = sysv_ipc.MessageQueue(None, sysv_ipc.IPC_CREX)
lock: sysv_ipc.Semaphore = sysv_ipc.Semaphore(None, sysv_ipc.IPC_CREX, initial_value=1)
memory: sysv_ipc.SharedMemory = sysv_ipc.SharedMemory(None, sysv_ipc.IPC_CREX, size=64)
if os.fork() == 0:
    lock.undo = True
    lock.acquire()
    memory.write(b"shared")
    queue.send(b"hello", type=3)
    os.kill(os.getpid(), signal.SIGKILL)
message: tuple[bytes, int] = queue.receive()
os.wait()
print(message, lock.value, memory.read(6), memory.number_attached)
lock.acquire()
try:
    lock.acquire(timeout=0.05)
except sysv_ipc.BusyError:
    print("busy")
