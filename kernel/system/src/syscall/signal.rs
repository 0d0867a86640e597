//! `tgkill`, `rt_sigqueueinfo`, and pidfds.

use linux_raw_sys::errno::{EBADF, EINVAL, ENOENT, EPERM};
use linux_raw_sys::general::{O_NONBLOCK, SI_TKILL};

use super::layout::{int_at, long_at};
use super::{Call, Context, DONE, Errno, File, Pidfd, Result, ensure, value};
use crate::{Host, Pid, Signal, Tid};

/// Where `siginfo_t` has `si_code`, and then `si_pid`, `si_uid` and `si_status` or `si_value`.
pub const SI_CODE: usize = 8;
pub const SI_PID: usize = 16;
/// How much of it Linux reads: `sizeof(kernel_siginfo_t)`.
const SIGINFO_BYTES: usize = 48;

impl<H: Host, C: Context<H>> Call<'_, H, C> {
    pub(super) fn tgkill(&mut self, pid: Option<i32>, tid: i32, signal: i32) -> Result {
        ensure(tid > 0 && pid.is_none_or(|pid| pid > 0), EINVAL)?;
        match (self.kernel).tgkill(
            self.task,
            pid.map(|it| Pid(it as u32)),
            Tid(tid as u32),
            signal,
        )? {
            Some((task, signal)) => self.context.signal_thread(&task, signal).map(|()| DONE),
            None => Ok(DONE),
        }
    }

    pub(super) fn pidfd_open(&mut self, pid: i32, flags: u32) -> Result {
        ensure(pid > 0 && flags & !O_NONBLOCK == 0, EINVAL)?;
        let is_leader = self
            .kernel
            .look_at(self.task, Tid(pid as u32), |it, _| it.is_leader())?;
        ensure(is_leader, ENOENT)?;
        let pidfd = Pidfd {
            process: self.kernel.find_process(self.task, Pid(pid as u32))?,
            is_nonblocking: flags != 0,
        };
        self.context.add_pidfd(pidfd).map(value)
    }

    pub(super) fn pidfd(&mut self, descriptor: i32) -> Result<Pidfd> {
        match self.context.file(descriptor)? {
            File::Pidfd(pidfd) => Ok(pidfd),
            _ => Err(Errno::of(EBADF)),
        }
    }

    pub(super) fn pidfd_send_signal(
        &mut self,
        descriptor: i32,
        signal: i32,
        info: u64,
        flags: u32,
    ) -> Result {
        ensure(flags == 0, EINVAL)?;
        let process = self.pidfd(descriptor)?.process;
        let info = (info != 0).then(|| self.read_siginfo(info)).transpose()?;
        if let Some((number, info)) = info {
            ensure(number == signal, EINVAL)?;
            // A pidfd stands for its process's leader.
            let is_own =
                process == self.task.process() && self.task.gettid().0 == self.task.getpid().0;
            ensure(is_own || may_claim(info), EPERM)?;
        }
        let info = info.map(|(_, info)| info);
        Ok((self.kernel.kill_one(self.task, process, signal, info)).map(|()| DONE)?)
    }

    /// As Linux's `do_rt_sigqueueinfo`.
    pub(super) fn rt_sigqueueinfo(&mut self, pid: i32, signal: i32, info: u64) -> Result {
        let (_, mut info) = self.read_siginfo(info)?;
        info.number = signal as u8;
        let tid = Tid(pid as u32);
        ensure(tid == self.task.gettid() || may_claim(info), EPERM)?;
        let (_, process) = self.kernel.find_handles(self.task, tid)?;
        Ok((self.kernel.kill_one(self.task, process, signal, Some(info))).map(|()| DONE)?)
    }

    /// Reads a `siginfo_t`. It also returns all of `si_signo`.
    fn read_siginfo(&mut self, address: u64) -> Result<(i32, Signal)> {
        let bytes = self.read::<SIGINFO_BYTES>(address)?;
        let [number, code, pid, uid, status] =
            [0, SI_CODE, SI_PID, SI_PID + 4, SI_PID + 8].map(|at| int_at(&bytes, at));
        let signal = Signal {
            number: number as u8,
            code: code as i32,
            pid: Pid(pid),
            uid,
            status: status as i32,
            value: long_at(&bytes, SI_PID + 8),
        };
        Ok((number as i32, signal))
    }
}

/// Only the kernel may tell another thread that a signal came from it, from `kill` or from `tkill`.
fn may_claim(info: Signal) -> bool {
    info.code < 0 && info.code != SI_TKILL
}
