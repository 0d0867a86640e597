//! Values and strings in the calling program's memory.

use alloc::vec::Vec;

use bytemuck::Pod;
use throng_kernel::syscall::UserMemory;

use crate::errno::*;
use crate::memory::frame::by_page;
use crate::process::Current;

impl Current<'_> {
    pub fn get<T: Pod>(&mut self, address: u64) -> Result<T> {
        let mut value = T::zeroed();
        self.read(address, bytemuck::bytes_of_mut(&mut value))?;
        Ok(value)
    }

    /// `None` for a null pointer.
    pub fn get_optional<T: Pod>(&mut self, address: u64) -> Result<Option<T>> {
        (address != 0).then(|| self.get(address)).transpose()
    }

    /// It returns 0, which is the result of most calls that end with it.
    pub fn put<T: Pod>(&mut self, address: u64, value: T) -> Result {
        self.write(address, bytemuck::bytes_of(&value)).map(|()| 0)
    }

    /// It does nothing for a null pointer.
    pub fn put_optional<T: Pod>(&mut self, address: u64, value: T) -> Result {
        if address == 0 {
            Ok(0)
        } else {
            self.put(address, value)
        }
    }

    /// A C string without its NUL, or `too_long` if there is none within `limit` bytes.
    pub fn string(&mut self, address: u64, limit: usize, too_long: Errno) -> Result<Vec<u8>> {
        let (mut string, mut buffer) = (Vec::new(), [0; 64]);
        while string.len() < limit {
            let at = address.wrapping_add(string.len() as u64);
            for (at, part) in by_page(at, buffer.len().min(limit - string.len())) {
                let part = &mut buffer[part];
                self.read(at, part)?;
                string.extend(part.iter().take_while(|&&byte| byte != 0));
                if part.contains(&0) {
                    return Ok(string);
                }
            }
        }
        Err(too_long)
    }

    pub fn path(&mut self, address: u64) -> Result<Vec<u8>> {
        self.string(
            address,
            linux_raw_sys::general::PATH_MAX as usize,
            ENAMETOOLONG,
        )
    }
}
