//! The table of the system calls that throng does not serve, and those too small for a module.

use alloc::collections::BTreeSet;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::*;
use linux_raw_sys::prctl::{PR_GET_AUXV, PR_GET_NAME, PR_SET_NAME, PR_SET_PDEATHSIG};
use spin::Mutex;
use syscalls::x86_64::Sysno;
use throng_kernel::Tid;
use throng_kernel::syscall::UserMemory;

use crate::arch::apic::{NANOSECONDS, now};
use crate::arch::{self, cpu};
use crate::credentials::{GROUP, USER};
use crate::errno::*;
use crate::fs::io::Direction::{Read, Write};
use crate::glue::KERNEL;
use crate::memory::{PAGE, frame};
use crate::process::{Current, Process};
use crate::time::{LOAD, split};

/// For `uname`: the system, the host, the release, the version and the machine. glibc checks the release.
pub const NAMES: [&str; 5] = [
    "Linux",
    "throng",
    "6.1.0-throng",
    "throng's example kernel",
    "x86_64",
];

impl Current<'_> {
    pub fn syscall(&mut self, number: u64, args: [u64; 6]) -> Result {
        let [a, b, c, d, ..] = args;
        // An argument of type `int` is the low half of its register.
        let [int_a, int_b, int_c, int_d, ..] = args.map(|it| it as u32);
        let (directory, name) = (a as i32, Sysno::new(number as u32 as usize));
        match name.ok_or_else(|| unknown(None, number))? {
            Sysno::read => self.transfer(Read, a, &[[b, c]], None),
            Sysno::write => self.transfer(Write, a, &[[b, c]], None),
            Sysno::pread64 => self.transfer(Read, a, &[[b, c]], Some(d)),
            Sysno::pwrite64 => self.transfer(Write, a, &[[b, c]], Some(d)),
            Sysno::readv => self.transfer_vector(Read, a, b, c),
            Sysno::writev => self.transfer_vector(Write, a, b, c),
            Sysno::lseek => self.lseek(a, b as i64, int_c),
            Sysno::getdents64 => self.getdents64(a, b, int_c),
            Sysno::ioctl => self.ioctl(a, int_b, c),
            Sysno::poll => self.poll(a, b, u64::try_from(c as i32).ok().map(|it| it * 1_000_000)),
            Sysno::ppoll => self.ppoll(a, b, c, d),
            Sysno::pipe => self.pipe2(a, 0),
            Sysno::pipe2 => self.pipe2(a, int_b),
            Sysno::socket => self.socket(int_a, int_b),
            Sysno::close => self.process.descriptors.lock().close(a),
            Sysno::dup => self.fcntl(a, F_DUPFD, 0),
            Sysno::dup2 if int_a == int_b => self.descriptor(a).map(|_| int_b.into()),
            Sysno::dup2 => self.dup3(a, int_b, 0),
            Sysno::dup3 => self.dup3(a, int_b, int_c),
            Sysno::fcntl => self.fcntl(a, int_b, int_c),

            Sysno::open => self.openat(AT_FDCWD, a, int_b, int_c),
            Sysno::openat => self.openat(directory, b, int_c, int_d),
            Sysno::stat => self.newfstatat(AT_FDCWD, a, b, 0),
            Sysno::lstat => self.newfstatat(AT_FDCWD, a, b, AT_SYMLINK_NOFOLLOW),
            Sysno::fstat => self.fstat(a, b),
            Sysno::newfstatat => self.newfstatat(directory, b, c, int_d),
            Sysno::statfs => self.statfs(a, b),
            Sysno::fstatfs => self.fstatfs(a, b),
            Sysno::access => self.faccessat(AT_FDCWD, a, int_b),
            Sysno::faccessat | Sysno::faccessat2 => self.faccessat(directory, b, int_c),
            Sysno::readlink => self.readlinkat(AT_FDCWD, a, b, c),
            Sysno::readlinkat => self.readlinkat(directory, b, c, d),
            Sysno::mkdir => self.mkdirat(AT_FDCWD, a, int_b),
            Sysno::mkdirat => self.mkdirat(directory, b, int_c),
            Sysno::unlink => self.unlinkat(AT_FDCWD, a, 0),
            Sysno::rmdir => self.unlinkat(AT_FDCWD, a, AT_REMOVEDIR),
            Sysno::unlinkat => self.unlinkat(directory, b, int_c),
            Sysno::rename => self.rename(a, b),
            Sysno::symlink => self.symlink(a, b),
            // Files have no times, so this only looks for the file.
            Sysno::utimensat if b == 0 => self.descriptor(a).map(|_| 0),
            Sysno::utimensat => self.faccessat(directory, b, F_OK),
            Sysno::chmod => self.chmod(a, int_b),
            Sysno::chdir => self.chdir(a),
            Sysno::getcwd => self.getcwd(a, b),
            Sysno::umask => Ok(core::mem::replace(
                &mut self.process.inherited.lock().umask,
                int_a & 0o777,
            )
            .into()),
            Sysno::mount => self.mount(b, c, int_d),

            Sysno::mmap => self.mmap(args),
            Sysno::munmap => self.munmap(a, b),
            Sysno::mremap => self.mremap(args),
            Sysno::mprotect => self.mprotect(a, b, int_c),
            Sysno::madvise => self.madvise(a, b, int_c),
            Sysno::brk => self.brk(a),
            // There is no swap, and no disk.
            Sysno::mlock | Sysno::munlock | Sysno::mlockall | Sysno::munlockall | Sysno::sync => {
                Ok(0)
            }

            Sysno::rt_sigaction => self.rt_sigaction(int_a, b, c),
            Sysno::rt_sigprocmask => self.rt_sigprocmask(int_a, b, c),
            Sysno::rt_sigpending => self.rt_sigpending(a),
            Sysno::rt_sigsuspend => self.rt_sigsuspend(a),
            Sysno::rt_sigtimedwait => self.rt_sigtimedwait(a, b, c),
            Sysno::rt_sigreturn => self.rt_sigreturn(),
            Sysno::sigaltstack => self.sigaltstack(a, b),
            Sysno::pause => Err(BLOCKED_NO_RESTART),

            Sysno::clock_gettime => self.put(b, split(self.clock(int_a)?, 1)),
            Sysno::clock_getres => self
                .clock(int_a)
                .and_then(|_| self.put_optional(b, [0u64, 1])),
            Sysno::gettimeofday => self.put_optional(a, split(self.clock(CLOCK_REALTIME)?, 1_000)),
            Sysno::time => {
                let seconds = self.clock(CLOCK_REALTIME)? / NANOSECONDS;
                self.put_optional(a, seconds).map(|_| seconds)
            }
            Sysno::nanosleep => self.clock_nanosleep(CLOCK_MONOTONIC, 0, a, b),
            Sysno::clock_nanosleep => self.clock_nanosleep(int_a, int_b, c, d),
            Sysno::setitimer => self.setitimer(int_a, b, c),
            Sysno::alarm => {
                Ok(self.set_alarm([0, u64::from(int_a) * NANOSECONDS])[1].div_ceil(NANOSECONDS))
            }

            Sysno::getuid => Ok(self.ids(USER)[0].into()),
            Sysno::geteuid => Ok(self.ids(USER)[1].into()),
            Sysno::getgid => Ok(self.ids(GROUP)[0].into()),
            Sysno::getegid => Ok(self.ids(GROUP)[1].into()),
            Sysno::getresuid => self.get_ids(USER, [a, b, c]),
            Sysno::getresgid => self.get_ids(GROUP, [a, b, c]),
            Sysno::getgroups => self.getgroups(int_a, b),
            Sysno::setuid => self.set_id(USER, int_a),
            Sysno::setgid => self.set_id(GROUP, int_a),
            Sysno::setresuid => self.set_ids(USER, [int_a, int_b, int_c]),
            Sysno::setresgid => self.set_ids(GROUP, [int_a, int_b, int_c]),
            Sysno::setfsgid => Ok(self.setfsgid(int_a)),
            Sysno::setgroups => self.setgroups(int_a.into(), b),

            Sysno::execve => self.execve(a, b, c),
            Sysno::futex => self.futex(a, int_b, int_c, d),
            Sysno::sched_yield => Ok(self.sched_yield()),
            Sysno::sched_getaffinity => ensure(int_b >= 8, EINVAL)
                .and_then(|()| self.put(c, (1u64 << cpu::count()) - 1))
                .map(|_| 8),
            Sysno::getcpu => self
                .put_optional(a, cpu::number() as u32)
                .and(self.put_optional(b, 0u32)),
            Sysno::arch_prctl => ensure(int_a == ARCH_SET_FS, EINVAL)
                .map(|()| self.own.user.fs_base = b)
                .map(|()| 0),
            Sysno::prctl => self.prctl(int_a, b, c),
            Sysno::prlimit64 => self.prlimit(int_a, int_b, c, d),
            Sysno::getrandom => self.getrandom(a, b),
            Sysno::uname => self.uname(a),
            Sysno::sysinfo => self.sysinfo(a),
            Sysno::reboot => ensure(self.is_root(), EPERM).map(|()| arch::power_off()),
            // glibc tries the first two for every thread, and busybox the third for every `cat`. Both do
            // without, so these are not logged.
            Sysno::set_robust_list | Sysno::rseq | Sysno::sendfile => Err(ENOSYS),
            _ => Err(unknown(name, number)),
        }
    }

    fn prctl(&mut self, option: u32, argument: u64, room: u64) -> Result {
        match option {
            PR_GET_NAME => {
                let name = *self.thread.name.lock();
                return self.put(argument, name);
            }
            PR_GET_AUXV => {
                let range = self.memory()?.lock().auxiliary.clone();
                let mut bytes = alloc::vec![0; room.min(range.end - range.start) as usize];
                self.read(range.start, &mut bytes)?;
                return self
                    .write(argument, &bytes)
                    .map(|()| range.end - range.start);
            }
            PR_SET_NAME => self.path(argument).map(|name| self.set_name(&name))?,
            PR_SET_PDEATHSIG if argument <= _NSIG.into() => {
                self.process
                    .parent_death_signal
                    .store(argument as u8, Relaxed);
            }
            _ => return Err(EINVAL),
        }
        Ok(0)
    }

    /// Only `RLIMIT_NOFILE` and `RLIMIT_NPROC` have an effect.
    fn prlimit(&mut self, pid: u32, resource: u32, new: u64, old: u64) -> Result {
        let task = if pid == 0 {
            self.task.clone()
        } else {
            KERNEL.find(self.task, Tid(pid))?
        };
        let (new, is_root) = (self.get_optional::<[u64; 2]>(new)?, self.is_root());
        ensure(is_root || task.process() == self.task.process(), EPERM)?;
        let mut inherited = Process::of(&task).inherited.lock();
        let limit = inherited.limits.get_mut(resource as usize).ok_or(EINVAL)?;
        let (before, [soft, hard]) = (*limit, new.unwrap_or(*limit));
        ensure(soft <= hard, EINVAL)?;
        ensure(
            (is_root || hard <= before[1]) && (resource != RLIMIT_NOFILE || hard <= 1 << 20),
            EPERM,
        )?;
        *limit = [soft, hard];
        drop(inherited);
        self.put_optional(old, before)
    }

    fn getrandom(&mut self, address: u64, length: u64) -> Result {
        let words = [(); 32].map(|()| arch::random());
        let bytes = &bytemuck::bytes_of(&words)[..length.min(256) as usize];
        self.write(address, bytes).map(|()| bytes.len() as u64)
    }

    fn uname(&mut self, address: u64) -> Result {
        let mut fields = [[0u8; 65]; 6];
        (fields.iter_mut().zip(NAMES))
            .for_each(|(it, name)| it[..name.len()].copy_from_slice(name.as_bytes()));
        self.put(address, fields)
    }

    fn sysinfo(&mut self, address: u64) -> Result {
        let [one, five, fifteen] = LOAD.lock().1.map(|it| it << 5);
        let [total, free] = [&frame::TOTAL, &frame::FREE].map(|it| it.load(Relaxed) * PAGE);
        let tasks = KERNEL.counts().tasks as u16 as u64;
        self.put(
            address,
            [
                now() / NANOSECONDS,
                one,
                five,
                fifteen,
                total,
                free,
                0,
                0,
                0,
                0,
                tasks,
                0,
                0,
                1,
            ],
        )
    }
}

/// Logs a call the first time. All the numbers that Linux does not have count as one call.
fn unknown(name: Option<Sysno>, number: u64) -> Errno {
    static LOGGED: Mutex<BTreeSet<Option<Sysno>>> = Mutex::new(BTreeSet::new());
    if LOGGED.lock().insert(name) {
        crate::log!(
            "system call {number} ({}) is not implemented",
            name.map_or("unknown", |it| it.name())
        );
    }
    ENOSYS
}
