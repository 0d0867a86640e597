//! Naming the kernel function that an address lies in, for `wchan`.
//!
//! Reading `/proc/kallsyms` would take longer than a whole scan. Instead a program formats each
//! address with `bpf_snprintf`, which searches the kernel's own table.

use std::collections::HashMap;
use std::os::fd::AsFd;

use super::Unsupported;
use super::asm::{Helper, R1, R2, R3, R4, R5};
use super::code::{Code, SHARED_ARRAY};
use super::kernel::Kernel;
use super::sys::{self, Program, Trigger};

/// Offsets in the shared array: the address to name, and the result.
const ADDRESS: i32 = 0;
const TEXT: i32 = 8;
/// Room for the longest symbol, `KSYM_NAME_LEN`, and the name of its module.
const TEXT_BYTES: i32 = 1024;

/// The names found so far, and the program, which is loaded for the first of them.
#[derive(Default)]
pub(super) struct Symbols {
    program: Option<Program>,
    names: HashMap<u64, Box<[u8]>>,
}

impl Symbols {
    /// Forgets the names, which go out of date if a module is unloaded.
    pub fn forget_names(&mut self) {
        self.names.clear();
    }

    /// As `lookup_symbol_name`. The name is empty if the address is in no function.
    pub fn name(&mut self, kernel: &Kernel, address: u64) -> Result<&[u8], Unsupported> {
        if address == 0 {
            return Ok(b"");
        }
        if !self.names.contains_key(&address) {
            let program = match &mut self.program {
                Some(program) => program,
                empty => empty.insert(load(kernel)?),
            };
            program.set_word(ADDRESS, address);
            program.call()?;
            let name = function_in(&program.shared()[TEXT as usize..]);
            self.names.insert(address, name.into());
        }
        Ok(&self.names[&address])
    }
}

/// The function's name in what `%ps` printed: `name`, `name [module]`, or else the address, which
/// must not be shown.
fn function_in(text: &[u8]) -> &[u8] {
    let name = &text[..memchr::memchr2(0, b' ', text).unwrap_or(0)];
    if name.starts_with(b"0x") { b"" } else { name }
}

fn load(kernel: &Kernel) -> Result<Program, Unsupported> {
    let format = sys::create_constant(b"%ps\0")?;
    let mut code = Code::new(kernel, (TEXT + TEXT_BYTES) as usize)?;
    code.set_sum(R1, SHARED_ARRAY, TEXT);
    code.set(R2, TEXT_BYTES);
    code.set_map_value(R3, format.as_fd());
    code.set_sum(R4, SHARED_ARRAY, ADDRESS);
    code.set(R5, 8);
    code.call(Helper::Snprintf);
    code.exit_with(0);
    code.load_program(Trigger::Call)
}

#[cfg(test)]
mod tests {
    use throng_procfs::Fields;
    use throng_testkit::{Need, require};

    use super::*;

    #[test]
    fn a_name_has_no_module() {
        assert_eq!(function_in(b"nfs_wait_bit [nfs]\0old"), b"nfs_wait_bit");
    }

    #[test]
    fn an_address_in_no_function_is_not_shown() {
        require!(Need::Bpf);
        let kernel = Kernel::probe(Fields::WCHAN).unwrap();
        let mut symbols = Symbols::default();
        assert_eq!(
            symbols
                .name(&kernel, kernel.namespace & 0xffff_ffff | 1)
                .unwrap(),
            b""
        );
        assert!(symbols.program.unwrap().shared()[TEXT as usize..].starts_with(b"0x"));
    }
}
