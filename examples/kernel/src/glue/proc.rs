//! throng's `/proc` as a file system.

use alloc::sync::Arc;
use alloc::vec::Vec;

use linux_raw_sys::general::{PROC_SUPER_MAGIC, S_IFDIR, S_IFLNK, S_IFREG};
use throng_kernel::procfs::{Cursor, Kind, Node, Procfs};
use throng_kernel::{ProcFile, ProcView};

use super::host::Machine;
use super::{KERNEL, Task};
use crate::errno::Result;
use crate::fs::file::Status;

type View = Procfs<ProcView<'static, Machine>>;
/// It shows the PID namespace of the thread that mounted it.
pub type Mount = Arc<View>;

pub fn mount(task: &Task) -> Mount {
    Arc::new(KERNEL.procfs(Some(task)).view().for_reader(None))
}

fn kind_of(node: Node) -> u32 {
    match node.kind() {
        Kind::Directory => S_IFDIR,
        Kind::Link => S_IFLNK,
        Kind::File => S_IFREG,
    }
}

#[derive(Clone)]
pub struct Inode(Mount, Node);

impl Inode {
    pub fn root(mount: Mount) -> Result<Self> {
        let node = mount.resolve(b"")?;
        Ok(Self(mount, node))
    }

    fn view(&self, reader: &Task) -> View {
        self.0.view().for_reader(Some(reader))
    }

    pub fn kind(&self) -> u32 {
        kind_of(self.1)
    }

    pub fn child(&self, reader: &Task, name: &[u8]) -> Result<Self> {
        Ok(Self(
            self.0.clone(),
            self.view(reader).look_up(self.1, name)?,
        ))
    }

    pub fn status(&self, reader: &Task) -> Result<Status> {
        let it = self.view(reader).attributes(self.1)?;
        Ok(Status {
            file_system: PROC_SUPER_MAGIC.into(),
            inode: self.1.inode(),
            mode: self.kind() | u32::from(it.mode),
            owners: [it.uid, it.gid],
            ..Status::default()
        })
    }

    pub fn link_target(&self, reader: &Task) -> Result<Vec<u8>> {
        let mut target = Vec::new();
        (self.view(reader)).read(self.1, &mut |part: &[u8]| target.extend(part))?;
        Ok(target)
    }

    pub fn read(
        &self,
        reader: &Task,
        file: &mut Option<ProcFile>,
        offset: u64,
        buffer: &mut [u8],
    ) -> Result<usize> {
        Ok((file.get_or_insert(ProcFile::new(self.1))).read_at(
            &self.view(reader),
            offset,
            buffer,
        )?)
    }

    pub fn write(&self, writer: &Task, bytes: &[u8]) -> Result<()> {
        Ok(self.view(writer).write(self.1, bytes)?)
    }

    pub fn list(
        &self,
        reader: &Task,
        offset: &mut u64,
        mut emit: impl FnMut(&[u8], u64, u32, u64) -> bool,
    ) -> Result<()> {
        let mut cursor = Cursor(*offset);
        (self.view(reader)).list(self.1, &mut cursor, |it| {
            emit(it.name, it.node.inode(), kind_of(it.node), it.next.0)
        })?;
        *offset = cursor.0;
        Ok(())
    }
}
