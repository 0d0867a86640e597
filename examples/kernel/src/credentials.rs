//! User and group IDs. Root has every capability.

use alloc::sync::Arc;
use alloc::vec;

use throng_kernel::syscall::UserMemory;

use crate::errno::*;
use crate::glue::KERNEL;
use crate::process::Current;

/// As an argument, it leaves an ID as it is.
const KEEP: u32 = u32::MAX;
pub const USER: usize = 0;
pub const GROUP: usize = 1;

#[derive(Clone, Default)]
pub struct Credentials {
    /// For `USER` and `GROUP`: the real, effective and saved ID.
    pub ids: [[u32; 3]; 2],
    pub filesystem_gid: u32,
    pub groups: Arc<[u32]>,
}

impl Current<'_> {
    pub fn ids(&self, kind: usize) -> [u32; 3] {
        self.thread.credentials.lock().ids[kind]
    }

    pub fn is_root(&self) -> bool {
        self.ids(USER)[1] == 0
    }

    /// `setresuid` and `setresgid`.
    pub fn set_ids(&mut self, kind: usize, new: [u32; 3]) -> Result {
        let old = self.ids(kind);
        let new = [0, 1, 2].map(|at| if new[at] == KEEP { old[at] } else { new[at] });
        ensure(
            self.is_root() || new.iter().all(|id| old.contains(id)),
            EPERM,
        )?;
        match kind {
            USER => KERNEL.set_user(self.task, new[0])?,
            _ => self.thread.credentials.lock().filesystem_gid = new[1],
        }
        self.thread.credentials.lock().ids[kind] = new;
        Ok(0)
    }

    /// `setuid` and `setgid`.
    pub fn set_id(&mut self, kind: usize, id: u32) -> Result {
        let others = if self.is_root() { id } else { KEEP };
        self.set_ids(kind, [others, id, others])
    }

    /// `getresuid` and `getresgid`.
    pub fn get_ids(&mut self, kind: usize, addresses: [u64; 3]) -> Result {
        (addresses.into_iter().zip(self.ids(kind))).try_fold(0, |_, (at, id)| self.put(at, id))
    }

    pub fn setfsgid(&mut self, gid: u32) -> u64 {
        let is_allowed = gid != KEEP && (self.is_root() || self.ids(GROUP).contains(&gid));
        let own = &mut self.thread.credentials.lock().filesystem_gid;
        core::mem::replace(own, if is_allowed { gid } else { *own }).into()
    }

    pub fn setgroups(&mut self, count: u64, address: u64) -> Result {
        ensure(self.is_root(), EPERM)?;
        ensure(count <= linux_raw_sys::general::NGROUPS_MAX.into(), EINVAL)?;
        let mut groups = vec![0; count as usize];
        self.read(address, bytemuck::cast_slice_mut(&mut groups))?;
        self.thread.credentials.lock().groups = groups.into();
        Ok(0)
    }

    pub fn getgroups(&mut self, room: u32, address: u64) -> Result {
        let groups = self.thread.credentials.lock().groups.clone();
        if room > 0 {
            ensure(groups.len() <= room as usize, EINVAL)?;
            self.write(address, bytemuck::cast_slice(&groups))?;
        }
        Ok(groups.len() as u64)
    }
}
