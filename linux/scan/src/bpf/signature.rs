//! Telling cheaply whether a thread may have changed.
//!
//! A thread that has not run keeps most of its values. So its *signature* is a hash of only its exact CPU
//! time, and of the values that another task can change, such as its nice value, its cgroup and its
//! process's resident size.

use throng_procfs::{Fields, Pid, Tid};

use super::Unsupported;
use super::fields::Value;
use super::kernel::Kernel;
use super::row::{LENGTH, Layout, PID, TID};
use super::walk::Walk;
use crate::files::Root;

/// A signature covers the values behind these fields, and [`VALUES`].
const FIELDS: Fields = Fields::NAME
    .union(Fields::PARENT)
    .union(Fields::SESSION)
    .union(Fields::TERMINAL)
    .union(Fields::SCHEDULING)
    .union(Fields::CGROUP)
    .union(Fields::RESIDENT_LIMIT)
    .union(Fields::TASK_LIMIT)
    .union(Fields::DESCRIPTOR_LIMIT);
const VALUES: &[Value] = &[
    Value::Runtime,
    // Until both are 0, a thread that sleeps has no wait channel.
    Value::OnRunQueue,
    Value::OnCpu,
    Value::Pending,
    Value::SharedPending,
    Value::OomAdjustment,
    Value::FileCount,
    Value::ShmemCount,
    Value::AnonymousCount,
];
/// With at most this many CPUs, it also covers the per-CPU parts of those three counts, each of which is a
/// cache miss. Without them, it shows that pages were reclaimed only once there are a few dozen.
const MAX_SUMMED_CPUS: usize = 8;

pub(super) struct Signatures {
    walk: Walk,
    /// For each word of a row, its bits that are not padding, and an odd number to multiply those by. A
    /// signature is the sum of the products, so any change to one word changes it.
    words: Vec<(u64, u64)>,
}

pub(super) struct Signed {
    pub pid: Pid,
    pub tid: Tid,
    pub signature: u64,
}

impl Signatures {
    pub fn load(kernel: &Kernel, root: &Root) -> Result<Self, Unsupported> {
        let stat = root.text("stat").unwrap_or_default();
        let lines = stat.split(|&byte| byte == b'\n').skip(1);
        let mut fields = FIELDS;
        fields.set(
            Fields::RESIDENT,
            lines.take_while(|line| line.starts_with(b"cpu")).count() <= MAX_SUMMED_CPUS,
        );
        let layout = Layout::for_comparing(kernel, fields, VALUES)?;
        let (mask, random) = (layout.mask(), std::hash::RandomState::new());
        let word = |(index, &bits)| {
            (
                u64::from_ne_bytes(bits),
                std::hash::BuildHasher::hash_one(&random, index) | 1,
            )
        };
        Ok(Self {
            walk: Walk::load(kernel, &layout, 1)?,
            words: mask.as_chunks().0.iter().enumerate().map(word).collect(),
        })
    }

    /// Every thread's signature, in ascending order of TID. There are about `expected`.
    pub fn read(&mut self, expected: usize) -> Result<Vec<Signed>, Unsupported> {
        let mut all = Vec::with_capacity(expected + 64);
        self.walk.visit(|mut rows| {
            while let Some(head) = rows.first_chunk::<12>() {
                let [length, pid, tid] = [LENGTH, PID, TID]
                    .map(|at| u32::from_ne_bytes(head.as_chunks().0[at as usize / 4]));
                let (row, rest) = rows.split_at(length as usize);
                let words = row.as_chunks().0.iter().zip(&self.words);
                let products = words.map(|(&word, &(mask, factor))| {
                    (u64::from_ne_bytes(word) & mask).wrapping_mul(factor)
                });
                all.push(Signed {
                    pid: Pid(pid),
                    tid: Tid(tid),
                    signature: products.fold(0, u64::wrapping_add),
                });
                rows = rest;
            }
        })?;
        // A thread that execs takes its leader's TID, which it may do just as the kernel's iterator finds it.
        if !all.is_sorted_by(|a, b| a.tid < b.tid) {
            all.sort_by_key(|one| one.tid);
            all.dedup_by_key(|one| one.tid);
        }
        Ok(all)
    }
}
