//! `wait4`, `waitid`, `getrusage` and `times`.

use core::task::Poll;

use linux_raw_sys::errno::{EAGAIN, EINVAL};
use linux_raw_sys::general::{P_PIDFD, RUSAGE_CHILDREN, RUSAGE_SELF, RUSAGE_THREAD, SIGCHLD};

use super::layout::{Struct, encode_usage};
use super::signal::SI_PID;
use super::{Call, Context, DONE, Errno, Outcome, Pidfd, Restart, Result, ensure, value};
use crate::task::{Target, WaitOptions};
use crate::{Error, Host, Report, Who};

/// Splits a wait's result into a report, or else how the call ends for now.
fn report_of(
    result: core::result::Result<Poll<Option<Report>>, Error>,
) -> core::result::Result<Report, Result> {
    match result {
        Ok(Poll::Ready(report)) => report.ok_or(Ok(DONE)),
        Ok(Poll::Pending) => Err(Ok(Outcome::Blocked(None))),
        Err(Error::Interrupted) => Err(Ok(Outcome::Interrupted(Restart::IfRequested))),
        Err(error) => Err(Err(error.into())),
    }
}

impl<H: Host, C: Context<H>> Call<'_, H, C> {
    /// Stores something, unless the address is null.
    fn write_if_wanted(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        if address == 0 {
            Ok(())
        } else {
            self.context.write(address, bytes)
        }
    }

    pub(super) fn wait4(&mut self, pid: i32, status: u64, options: u32, usage: u64) -> Result {
        let report = match report_of(self.kernel.wait4(self.task, pid, options)) {
            Ok(report) => report,
            Err(outcome) => return outcome,
        };
        self.write_if_wanted(status, &report.change.wait_status().to_le_bytes())?;
        self.write_if_wanted(usage, &encode_usage(report.usage))?;
        Ok(value(report.pid.0))
    }

    pub(super) fn waitid(
        &mut self,
        kind: u32,
        id: i32,
        info: u64,
        options: u32,
        usage: u64,
    ) -> Result {
        let (members, outcome) = match self.wait_by_id(kind, id, options) {
            Ok(Report {
                pid,
                uid,
                change,
                usage: used,
                ..
            }) => {
                self.write_if_wanted(usage, &encode_usage(used))?;
                (
                    [
                        SIGCHLD,
                        0,
                        change.si_code() as u32,
                        pid.0,
                        uid,
                        change.si_status() as u32,
                    ],
                    Ok(DONE),
                )
            }
            Err(blocked @ Ok(Outcome::Blocked(_))) => return blocked,
            // Linux clears these members even if the call fails.
            Err(outcome) => ([0; 6], outcome),
        };
        if info != 0 {
            for (offset, members) in [0, SI_PID as u64].into_iter().zip(members.chunks(3)) {
                (self.context).write(
                    info.wrapping_add(offset),
                    Struct::<12>::new().ints(members).bytes(),
                )?;
            }
        }
        outcome
    }

    fn wait_by_id(
        &mut self,
        kind: u32,
        id: i32,
        options: u32,
    ) -> core::result::Result<Report, Result> {
        if kind != P_PIDFD {
            return report_of(self.kernel.waitid(self.task, kind, id, options));
        }
        let options = WaitOptions::from_waitid(options).map_err(|_| Err(Errno::INVALID))?;
        // Another thread may have closed the descriptor since the call blocked.
        let own = &self.task.0;
        let pidfd = match own
            .blocked_in()
            .and_then(|_| own.resources.lock().for_syscalls.waited)
        {
            Some(process) => Pidfd::new(process, false),
            None => (ensure(id >= 0, EINVAL).and_then(|()| self.pidfd(id))).map_err(Err)?,
        };
        own.own_resources().for_syscalls.waited = Some(pidfd.process);
        let would_fail = pidfd.is_nonblocking && !options.contains(WaitOptions::NO_HANG);
        let options = if would_fail {
            options | WaitOptions::NO_HANG
        } else {
            options
        };
        match report_of(
            self.kernel
                .wait(self.task, Target::Process(pidfd.process), options),
        ) {
            Err(Ok(DONE)) if would_fail => Err(Err(Errno::of(EAGAIN))),
            other => other,
        }
    }

    pub(super) fn getrusage(&mut self, who: i32, usage: u64) -> Result {
        let who = match who as u32 {
            RUSAGE_SELF => Who::Process,
            RUSAGE_THREAD => Who::Thread,
            _ => ensure(who == RUSAGE_CHILDREN, EINVAL).map(|()| Who::Children)?,
        };
        let bytes = encode_usage(self.kernel.getrusage(self.task, who)?);
        self.context.write(usage, &bytes).map(|()| DONE)
    }

    pub(super) fn times(&mut self, address: u64) -> Result {
        let cpu = self.kernel.times(self.task)?;
        let ticks = [
            cpu.own.user,
            cpu.own.system,
            cpu.children.user,
            cpu.children.system,
        ];
        self.write_if_wanted(
            address,
            Struct::<32>::new().longs(&ticks.map(|it| it.0)).bytes(),
        )?;
        Ok(value(self.kernel.host.uptime().0 as i64))
    }
}
