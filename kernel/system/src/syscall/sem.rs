//! `semop`, `semtimedop` and `semctl`.

use core::time::Duration;

use linux_raw_sys::errno::{E2BIG, EAGAIN, EINVAL};

use super::layout::{Struct, long_at};
use super::sysv::{IPC_INFO, IPC_RMID, IPC_SET, outcome_of, stat_target};
use super::{Arch, Call, Context, DONE, Errno, Outcome, Restart, Result, ensure, try_vec, value};
use crate::Host;
use crate::ipc::{Id, Kind, SemOp, StatTarget};
use crate::procfs::Ticks;

const GETPID: i32 = 11;
const GETVAL: i32 = 12;
const GETALL: i32 = 13;
const GETNCNT: i32 = 14;
const GETZCNT: i32 = 15;
const SETVAL: i32 = 16;
const SETALL: i32 = 17;
const SEM_STAT: i32 = 18;
const SEM_INFO: i32 = 19;
const SEM_STAT_ANY: i32 = 20;

/// The constants of `struct seminfo`, most of which Linux does not use.
const SEMMAP: u32 = 1_024_000_000;
const SEMUME: u32 = 500;
const SEMUSZ: u32 = 20;
const SEMVMX: u32 = 32_767;

const SEMBUF_BYTES: usize = 6;
/// Up to this many operations need no allocation.
const FEW_OPS: usize = 8;

impl<H: Host, C: Context<H>> Call<'_, H, C> {
    fn now(&self) -> Duration {
        let uptime = || {
            Duration::from_millis(
                self.kernel
                    .host
                    .uptime()
                    .0
                    .saturating_mul(1000 / Ticks::PER_SECOND),
            )
        };
        self.context.now().unwrap_or_else(uptime)
    }

    pub(super) fn semtimedop(&mut self, id: Id, address: u64, count: u32, timeout: u64) -> Result {
        if self.task.0.blocked_in().is_some() {
            // The pending call has its operations.
            let deadline = self.task.0.resources.lock().for_syscalls.deadline;
            return self.poll_semop(id, &[], deadline);
        }
        let timeout = (timeout != 0)
            .then(|| self.read::<16>(timeout))
            .transpose()?;
        let (mut few, mut many, count) = (
            [SemOp::new(0, 0, 0); FEW_OPS],
            alloc::vec::Vec::new(),
            count as usize,
        );
        // For fewer, the operation's own check of `semopm` is soon enough.
        if count > FEW_OPS {
            ensure(count <= self.call_limits()?.0, E2BIG)?;
            many = try_vec(few[0], count)?;
        }
        let ops = few.get_mut(..count).unwrap_or(&mut many);
        for (start, ops) in (0..)
            .step_by(FEW_OPS * SEMBUF_BYTES)
            .zip(ops.chunks_mut(FEW_OPS))
        {
            let bytes = &mut [0; FEW_OPS * SEMBUF_BYTES][..ops.len() * SEMBUF_BYTES];
            self.context.read(address.wrapping_add(start), bytes)?;
            for (op, bytes) in ops.iter_mut().zip(bytes.chunks(SEMBUF_BYTES)) {
                let [number, change, flags] =
                    [0, 2, 4].map(|at| i16::from_le_bytes([bytes[at], bytes[at + 1]]));
                *op = SemOp::new(number as u16, change, flags.into());
            }
        }
        let deadline = timeout.map(|bytes| {
            let [seconds, nanoseconds] = [0, 8].map(|at| long_at(&bytes, at));
            ensure(
                seconds <= i64::MAX as u64 && nanoseconds < 1_000_000_000,
                EINVAL,
            )?;
            let timeout = Duration::new(seconds, nanoseconds as u32);
            // The uptime can be up to a tick behind, and a timeout must not be short.
            let is_coarse = self.context.now().is_none() && !timeout.is_zero();
            let slack = Duration::from_millis(u64::from(is_coarse) * 1000 / Ticks::PER_SECOND);
            Ok::<_, Errno>((self.now() + slack).saturating_add(timeout))
        });
        self.poll_semop(id, ops, deadline.transpose()?)
    }

    fn poll_semop(&mut self, id: Id, ops: &[SemOp], deadline: Option<Duration>) -> Result {
        let (task, is_late) = (self.task, deadline.is_some_and(|it| it <= self.now()));
        if is_late {
            task.interrupt();
        }
        let outcome = outcome_of(self.kernel.semop(task, id, ops), Restart::Never, |()| {
            Ok(DONE)
        });
        if is_late {
            task.0.clear_interrupt();
        }
        match outcome? {
            Outcome::Interrupted(_) if is_late => Err(Errno::of(EAGAIN)),
            Outcome::Blocked(_) => {
                task.0.own_resources().for_syscalls.deadline = deadline;
                Ok(Outcome::Blocked(deadline))
            }
            outcome => Ok(outcome),
        }
    }

    pub(super) fn semctl(&mut self, id: Id, number: i32, command: i32, argument: u64) -> Result {
        ensure(id.0 >= 0, EINVAL)?;
        let (kernel, task, is_x86) = (self.kernel, self.task, self.context.arch() == Arch::X86_64);
        if let Some(target) = stat_target(id, command, [SEM_STAT, SEM_STAT_ANY]) {
            let stat = kernel.ipc(task, |ipc| ipc.sem_stat(target))?;
            let [otime, ctime, nsems] =
                [stat.otime as u64, stat.perm.ctime as u64, stat.nsems.into()];
            // Only on x86-64 is each time followed by an unused word.
            let members: &[u64] = if is_x86 {
                &[otime, 0, ctime, 0, nsems, 0, 0]
            } else {
                &[otime, ctime, nsems, 0, 0]
            };
            return self.write_stat(argument, target, stat.perm, |it| it.longs(members));
        }
        Ok(match command {
            GETVAL => value(kernel.sem_value(task, id, number)?.0),
            GETPID => value(kernel.sem_value(task, id, number)?.1.0),
            GETNCNT => value(kernel.sem_state(task, id, number)?.ncnt),
            GETZCNT => value(kernel.sem_state(task, id, number)?.zcnt),
            SETVAL => (kernel.ipc(task, |ipc| ipc.sem_set_value(id, number, argument as i32)))
                .map(|()| DONE)?,
            GETALL => {
                let count = kernel
                    .ipc(task, |ipc| ipc.sem_stat(StatTarget::Id(id)))?
                    .nsems as usize;
                let (mut values, mut bytes) = (try_vec(0, count)?, try_vec([0; 2], count)?);
                kernel.ipc(task, |ipc| ipc.sem_values(id, &mut values))?;
                (bytes.iter_mut().zip(values))
                    .for_each(|(bytes, value)| *bytes = value.to_le_bytes());
                self.context
                    .write(argument, bytes.as_flattened())
                    .map(|()| DONE)?
            }
            SETALL => {
                let count = kernel.ipc(task, |ipc| ipc.sem_size_to_set(id))?;
                let (mut values, mut bytes) = (try_vec(0, count)?, try_vec([0; 2], count)?);
                self.context.read(argument, bytes.as_flattened_mut())?;
                (values.iter_mut().zip(bytes))
                    .for_each(|(value, bytes)| *value = u16::from_le_bytes(bytes));
                (kernel.ipc(task, |ipc| ipc.sem_set_values(id, &values))).map(|()| DONE)?
            }
            IPC_SET => {
                let bytes = &mut [0; 104][..if is_x86 { 104 } else { 88 }];
                self.context.read(argument, bytes)?;
                let ownership = self.ownership(bytes);
                (kernel.ipc(task, |ipc| ipc.sem_set(id, ownership))).map(|()| DONE)?
            }
            IPC_RMID => self.remove(Kind::Set, id)?,
            IPC_INFO | SEM_INFO => self.write_info(Kind::Set, argument, |limits, usage| {
                let [semmni, semmns, semmsl, semopm] =
                    [limits.semmni, limits.semmns, limits.semmsl, limits.semopm]
                        .map(|it| it as u32);
                let [semusz, semaem] = if command == SEM_INFO {
                    [usage.objects as u32, usage.units as u32]
                } else {
                    [SEMUSZ, SEMVMX]
                };
                Struct::new().ints(&[
                    SEMMAP, semmni, semmns, SEMMAP, semmsl, semopm, SEMUME, semusz, SEMVMX, semaem,
                ])
            })?,
            _ => return Err(Errno::INVALID),
        })
    }
}
