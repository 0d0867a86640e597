# Each command is a run of its own, and drops its privileges within it.
PATH=$PATH:/usr/lib/postgresql/15/bin
export PGDATA=$PWD/data PGHOST=$PWD PGUSER=nobody PGDATABASE=postgres
mkdir -m 777 ipc
as_nobody() { throng run --namespace ipc -- setpriv --reuid=nobody --regid=nogroup --clear-groups "$@"; }
start() { as_nobody pg_ctl start --wait --log=log >/dev/null 2>&1; }
eventually() { for _ in $(seq 600); do "$@" && return; sleep 0.1; done; cat log >&2; return 1; }
has_ended() { ! kill -0 "$1" 2>/dev/null; }
has_backend() { backend=$(psql -Atc "select pid from pg_stat_activity where query like 'select pg_sleep%'") && [ -n "$backend" ]; }
attachments_are() { throng ipcs --namespace ipc -m --json | grep -q "\"bytes\":[0-9]\{8,\},\"nattch\":$1,"; }

as_nobody initdb --no-sync >/dev/null
cat >>data/postgresql.conf <<CONFIG
shared_memory_type = sysv
dynamic_shared_memory_type = sysv
listen_addresses = ''
unix_socket_directories = '$PWD'
CONFIG
start
pgbench --initialize --quiet 2>/dev/null
pgbench --client=4 --transactions=100 >/dev/null 2>&1

psql -c 'select pg_sleep(600)' >/dev/null 2>&1 &
eventually has_backend
kill -STOP "$backend"
postmaster=$(head -1 data/postmaster.pid)
kill -KILL "$postmaster"
eventually has_ended "$postmaster"
eventually attachments_are 1
if ! start && grep -q 'pre-existing shared memory block .* is still in use' log; then
    echo refused
fi

kill -KILL "$backend"
eventually has_ended "$backend"
start
psql -Atc 'select count(*) from pgbench_history'
as_nobody pg_ctl stop >/dev/null
test -z "$(throng ipcs --namespace ipc --json)"
