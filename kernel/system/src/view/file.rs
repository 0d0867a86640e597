//! An open file of `/proc`.

use alloc::vec::Vec;

use crate::error::{Error, Result, ensure};
use crate::procfs::{Facts, Node, Procfs, Tasks};

/// What a descriptor keeps, so that successive reads see one version of the file.
#[derive(Debug)]
pub struct ProcFile {
    node: Node,
    text: Option<Vec<u8>>,
}

impl ProcFile {
    /// Nothing is read yet.
    pub const fn new(node: Node) -> Self {
        Self { node, text: None }
    }

    /// `pread`. The first read, and any at offset 0, makes the whole file anew and keeps it.
    pub fn read_at<V: Tasks + Facts>(
        &mut self,
        procfs: &Procfs<V>,
        offset: u64,
        buffer: &mut [u8],
    ) -> Result<usize> {
        let text = match self.text.take() {
            Some(text) if offset != 0 => text,
            old => {
                let (mut text, mut has_room) = (old.unwrap_or_default(), true);
                text.clear();
                procfs.read(self.node, &mut |bytes: &[u8]| {
                    has_room = has_room && text.try_reserve(bytes.len()).is_ok();
                    text.extend_from_slice(if has_room { bytes } else { &[] });
                })?;
                ensure(has_room, Error::OutOfMemory).map(|()| text)?
            }
        };
        let text = self.text.insert(text);
        let rest = usize::try_from(offset)
            .ok()
            .and_then(|offset| text.get(offset..))
            .unwrap_or_default();
        let length = rest.len().min(buffer.len());
        buffer[..length].copy_from_slice(&rest[..length]);
        Ok(length)
    }
}
