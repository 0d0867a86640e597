# An ordinary user packs files that only root could make.
THRONG_TMPDIR=$PWD setpriv --reuid=nobody --regid=nogroup --clear-groups throng run -- fakeroot-sysv sh -e >/dev/null <<'INSIDE'
mkdir -p package/DEBIAN
printf 'Package: sample\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: sample\n' >package/DEBIAN/control
install -m 4755 /bin/true package/tool
mknod -m 644 package/null c 1 3
chown daemon:mail package/null
dpkg-deb --build package sample.deb
INSIDE
dpkg-deb --contents sample.deb
