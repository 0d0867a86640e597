//! `execve`, for static ELF programs and `#!` scripts.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::task::Poll;

use elf::abi::{EI_NIDENT, EM_X86_64, ET_DYN, PF_W, PF_X, PT_INTERP, PT_LOAD};
use elf::endian::LittleEndian;
use elf::file::{Class, FileHeader, parse_ident};
use elf::segment::SegmentTable;
use linux_raw_sys::auxvec::*;
use linux_raw_sys::general::{AT_FDCWD, PROT_EXEC, PROT_READ, PROT_WRITE};

use crate::arch::trap::UserState;
use crate::errno::*;
use crate::glue::KERNEL;
use crate::memory::calls::pages;
use crate::memory::frame::PageCache;
use crate::memory::space::{AddressSpace, Vma};
use crate::memory::{Memory, PAGE, USER_END};
use crate::process::Current;

pub const STACK_BYTES: u64 = 8 << 20;
/// For each of `argv` and `envp`, with their pointers.
const MAX_ARGUMENT_BYTES: usize = 1 << 20;
/// Where a position-independent program is loaded.
const PIE_BASE: u64 = 1 << 32;
const MAX_INTERPRETERS: usize = 4;

/// A program that is ready to replace the caller's.
pub struct Image {
    memory: Arc<Memory>,
    path: Arc<[u8]>,
    entry: u64,
    stack: u64,
}

impl Current<'_> {
    pub fn execve(&mut self, path: u64, arguments: u64, environment: u64) -> Result {
        let path = self.path(path)?;
        let (arguments, environment) = (self.strings(arguments)?, self.strings(environment)?);
        self.exec(&path, arguments, &environment)
            .and(Err(NO_RESULT))
    }

    pub fn exec(
        &mut self,
        path: &[u8],
        arguments: Vec<Vec<u8>>,
        environment: &[Vec<u8>],
    ) -> Result<()> {
        let image = match self.own.call.as_mut().and_then(|it| it.image.take()) {
            Some(image) => image,
            None => self.load(path.into(), arguments, environment)?,
        };
        // The point of no return. throng kills the other threads, and the call blocks until they are gone.
        let switch = |it: &mut Self| it.own.memory = Some(image.memory.clone());
        if KERNEL.exec_thread(self.task, self, switch)? == Poll::Pending {
            self.call().image = Some(image);
            return Err(BLOCKED_KILLABLE);
        }
        (self.own.user, self.own.signal_stack) = (UserState::new(image.entry, image.stack), [0; 2]);
        *self.process.memory.lock() = Arc::downgrade(&image.memory);
        self.process.inherited.lock().executable = image.path;
        self.process.descriptors.lock().close_on_exec();
        self.set_name(path.rsplit(|&byte| byte == b'/').next().unwrap_or(path));
        self.reset_handlers()
    }

    pub fn set_name(&mut self, name: &[u8]) {
        let byte = |at| name.get(at).filter(|_| at < 15).copied().unwrap_or(0);
        *self.thread.name.lock() = core::array::from_fn(byte);
    }

    /// Reads `argv` or `envp`.
    fn strings(&mut self, address: u64) -> Result<Vec<Vec<u8>>> {
        let (mut strings, mut room) = (Vec::new(), MAX_ARGUMENT_BYTES);
        while address != 0
            && let pointer @ 1.. = self.get(address.wrapping_add(8 * strings.len() as u64))?
        {
            let string = self.string(pointer, room, E2BIG)?;
            room = room.checked_sub(string.len() + 9).ok_or(E2BIG)?;
            strings.push(string);
        }
        Ok(strings)
    }

    fn load(
        &mut self,
        mut path: Vec<u8>,
        mut arguments: Vec<Vec<u8>>,
        environment: &[Vec<u8>],
    ) -> Result<Image> {
        for _ in 0..=MAX_INTERPRETERS {
            let place = self.resolve(AT_FDCWD, &path, true)?;
            let (file, mut start) = (place.executable().ok_or(EACCES)?, [0; PAGE as usize]);
            file.page(0)?.read(0, &mut start);
            let Some(script) = start.strip_prefix(b"#!") else {
                let (mut space, auxiliary) = map_elf(&file, &start)?;
                let stack = make_stack(&mut space, &arguments, environment, &auxiliary)?;
                let (memory, path) = (Arc::new(Memory::new(space)), place.path.into());
                return Ok(Image {
                    memory,
                    path,
                    entry: auxiliary[0].1,
                    stack,
                });
            };
            let line = script
                .split(|byte| b"\n\0".contains(byte))
                .next()
                .unwrap_or_default();
            let words = line.trim_ascii().splitn(2, |byte| b" \t".contains(byte));
            let words = words.map(|it| it.trim_ascii().to_vec());
            arguments = words
                .chain([path])
                .chain(arguments.into_iter().skip(1))
                .collect();
            path = arguments[0].clone();
        }
        Err(ELOOP)
    }
}

/// Maps a program whose headers are in its first page. Returns its auxiliary vector too, `AT_ENTRY` first.
fn map_elf(file: &Arc<PageCache>, start: &[u8]) -> Result<(AddressSpace, [(u32, u64); 6])> {
    let header = parse_ident::<LittleEndian>(&start[..EI_NIDENT])
        .and_then(|ident| FileHeader::parse_tail(ident, &start[EI_NIDENT..]));
    let header = (header
        .ok()
        .filter(|it| it.class == Class::ELF64 && it.e_machine == EM_X86_64))
    .ok_or(ENOEXEC)?;
    let table = (start.get(header.e_phoff as usize..))
        .and_then(|it| it.get(..56 * header.e_phnum as usize));
    let segments = SegmentTable::new(LittleEndian, Class::ELF64, table.ok_or(ENOEXEC)?);
    if segments.iter().any(|it| it.p_type == PT_INTERP) {
        crate::log!("a dynamically linked program cannot run here: link it with -static");
        return Err(ENOENT);
    }
    let base = if header.e_type == ET_DYN { PIE_BASE } else { 0 };
    let (mut space, mut first) = (AddressSpace::new()?, None);
    for it in segments.iter().filter(|it| it.p_type == PT_LOAD) {
        let address = base.saturating_add(it.p_vaddr);
        let whole = pages(
            address - address % PAGE,
            it.p_memsz.saturating_add(address % PAGE),
        )?;
        ensure(
            it.p_filesz <= it.p_memsz && it.p_offset % PAGE == address % PAGE,
            ENOEXEC,
        )?;
        let (origin, data_end) = (address.wrapping_sub(it.p_offset), address + it.p_filesz);
        let allows = |flag, protection| {
            if it.p_flags & flag != 0 {
                protection
            } else {
                0
            }
        };
        let mut vma = Vma::private(PROT_READ | allows(PF_W, PROT_WRITE) | allows(PF_X, PROT_EXEC));
        space.map(&whole, vma.clone());
        vma.source = Some((file.clone(), origin));
        space.map(&(whole.start..data_end.next_multiple_of(PAGE)), vma);
        if it.p_filesz < it.p_memsz {
            space.write(
                data_end,
                &[0; PAGE as usize][..(data_end.wrapping_neg() % PAGE) as usize],
            )?;
        }
        (space.heap, first) = (whole.end..whole.end, first.or(Some(origin)));
    }
    let auxiliary = [
        (AT_ENTRY, base.wrapping_add(header.e_entry)),
        (AT_PHDR, first.ok_or(ENOEXEC)?.wrapping_add(header.e_phoff)),
        (AT_PHNUM, header.e_phnum.into()),
        (AT_PHENT, header.e_phentsize.into()),
        (AT_PAGESZ, PAGE),
        (AT_CLKTCK, throng_kernel::procfs::Ticks::PER_SECOND),
    ];
    Ok((space, auxiliary))
}

/// Lays out the stack as the System V ABI says, and returns the stack pointer.
fn make_stack(
    space: &mut AddressSpace,
    arguments: &[Vec<u8>],
    environment: &[Vec<u8>],
    auxiliary: &[(u32, u64)],
) -> Result {
    space.map(
        &(USER_END - STACK_BYTES..USER_END),
        Vma::private(PROT_READ | PROT_WRITE),
    );
    let bytes = |strings: &[Vec<u8>]| strings.iter().map(|it| it.len() as u64 + 1).sum::<u64>();
    let random = USER_END - 16;
    space.write(
        random,
        bytemuck::bytes_of(&[(); 2].map(|()| crate::arch::random())),
    )?;
    let mut next = random - bytes(arguments) - bytes(environment);
    space.arguments = next..next + bytes(arguments);
    let mut words = alloc::vec![arguments.len() as u64];
    for strings in [arguments, environment] {
        for string in strings {
            space.write(next, string)?;
            words.push(next);
            next += string.len() as u64 + 1;
        }
        words.push(0);
    }
    let pairs = auxiliary
        .iter()
        .copied()
        .chain([(AT_RANDOM, random), (AT_NULL, 0)]);
    let before = 8 * words.len() as u64;
    words.extend(pairs.flat_map(|(key, value)| [key.into(), value]));
    let stack = (space.arguments.start - 8 * words.len() as u64) & !15;
    space.auxiliary = stack + before..stack + 8 * words.len() as u64;
    space
        .write(stack, bytemuck::cast_slice(&words))
        .map(|()| stack)
}
