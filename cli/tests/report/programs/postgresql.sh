# Starts PostgreSQL in the directory $1, and four clients that make 20 transactions a second in all.
# Then runs the command $2.
cd "$1"
export PGDATA=$1/data PGHOST=$1 PGDATABASE=postgres
initdb --no-sync --auth=trust >/dev/null
pg_ctl start --wait --log=log --options="-c listen_addresses= -k $1" >/dev/null
pgbench --initialize --quiet 2>/dev/null
pgbench --client=4 --rate=20 --time=3600 >/dev/null 2>&1 &
until [ "$(psql -Atc 'select count(*) >= 20 from pgbench_history')" = t ]; do sleep 0.2; done
eval "$2"
wait
