use strict;
use IPC::SysV qw(IPC_PRIVATE IPC_CREAT SEM_UNDO);
use IPC::Msg;
use IPC::Semaphore;
use IPC::SharedMem;

my $queue = IPC::Msg->new(IPC_PRIVATE, IPC_CREAT | 0600) or die $!;
my $set = IPC::Semaphore->new(IPC_PRIVATE, 2, IPC_CREAT | 0600) or die $!;
my $memory = IPC::SharedMem->new(IPC_PRIVATE, 64, IPC_CREAT | 0600) or die $!;
$set->setall(5, 0) and $memory->attach or die $!;
if (!fork) {
    $set->op(0, -2, SEM_UNDO) and $memory->write("shared", 0, 6) and $queue->snd(3, "hello") or die $!;
    kill KILL => $$;
}
my $type = $queue->rcv(my $text, 99);
wait;
print join(" ", $text, $type, join(",", $set->getall), $memory->read(0, 6), $memory->stat->nattch), "\n";
$_->remove or die $! for $queue, $set, $memory;
