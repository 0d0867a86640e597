<?php
$semaphore = sem_get(42);
$memory = shm_attach(43, 4096);
$queue = msg_get_queue(44);
sem_acquire($semaphore);
shm_put_var($memory, 1, "shared");
msg_send($queue, 3, "hello");
if (pcntl_fork() == 0) {
    msg_receive($queue, 0, $type, 100, $message);
    echo $message, " ", $type, " ", shm_get_var(shm_attach(43), 1), " ";
    echo sem_acquire(sem_get(42, 1, 0666, false), true) ? "free" : "busy", "\n";
    posix_kill(posix_getpid(), SIGKILL);
}
pcntl_wait($status);
echo exec("throng ipcs --json | wc -l"), "\n";
