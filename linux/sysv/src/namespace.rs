//! Opening a namespace, and what all its members in a process share.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustix::fs::{FlockOperation, RenameFlags, flock};
use rustix::io::{Errno, retry_on_intr};
use rustix::rand::{GetRandomFlags, getrandom};
use throng_ipc::Address;

use crate::directory::{Descriptor, Directory, Name};
use crate::mapping::Mapping;
use crate::seat::{self, SEATS, Seat};
use crate::token::{self, Token};
use crate::{OpenError, header};

/// The file grows by this much more than is needed, at most.
const MOST_SPARE_WORDS: u64 = 1 << 15;

/// A word for every address, so that none needs a check.
pub type Words = [AtomicU64; 1 << Address::BITS];

/// A namespace, mapped into this process. It holds no descriptor, and takes 33 GiB of addresses.
pub struct Namespace {
    pub(crate) directory: Directory,
    pub(crate) seed: [u64; 2],
    state: Mapping,
    seats: Mapping,
}

impl Namespace {
    /// Opens the namespace in `directory`, or makes one there. A missing directory is made with mode 0700.
    /// Whoever can write to the directory can join, and can ignore every object's mode.
    pub fn open(directory: impl AsRef<Path>) -> Result<Self, OpenError> {
        let given = directory.as_ref();
        if !given.join("state").exists() {
            create(given).map_err(|error| OpenError::Io(given.into(), error))?;
        }
        Self::open_existing(given)
    }

    /// Opens the namespace in `directory`, and fails if there is none.
    pub fn open_existing(directory: impl AsRef<Path>) -> Result<Self, OpenError> {
        let given = directory.as_ref();
        let root =
            std::path::absolute(given).map_err(|error| OpenError::Io(given.into(), error))?;
        let mut directory = Directory { root, tag: 0 };
        let state = directory
            .open(Name::State)
            .map_err(failure(&directory, Name::State))?;
        let seed = directory.with_path(Name::State, |path| header::read(&state, path))?;
        directory.tag = header::checksum(seed);
        let state = Mapping::vast(&state, header::WORDS + size_of::<Words>() / 8)
            .map_err(failure(&directory, Name::State))?;
        let seats = directory
            .open(Name::Seats)
            .and_then(|file| Mapping::vast(&file, SEATS as usize * seat::WORDS));
        let seats = seats.map_err(failure(&directory, Name::Seats))?;
        Ok(Self {
            directory,
            seed,
            state,
            seats,
        })
    }

    #[inline]
    pub(crate) fn words(&self) -> &Words {
        self.state.words()[header::WORDS..]
            .try_into()
            .expect("they are all mapped")
    }

    /// It must have been taken at some time, and so have blocks.
    #[inline]
    pub(crate) fn seat(&self, number: u32) -> Seat<'_> {
        Seat(&self.seats.words().as_chunks().0[number as usize])
    }

    /// Whether the seat's member has died or left. In doubt, it has not.
    pub(crate) fn is_gone(&self, number: u32) -> bool {
        // A newcomer marks the seat as vacated before it keeps the token.
        let seat = self.seat(number);
        seat.is_vacated()
            || Token::is_kept(&self.directory, number) == Ok(false)
            || seat.is_vacated()
    }

    pub(crate) fn last_look(&self, hash: u32) -> &AtomicU64 {
        &self.state.words()[header::LOOKS][hash as usize % header::LOOKS.len()]
    }

    /// The caller holds the space lock.
    pub(crate) fn grow(&self, end: Address) -> io::Result<()> {
        let (backed, end) = (&self.state.words()[header::BACKED], u64::from(end));
        let old = backed.load(Acquire);
        if end > old {
            let file = self.directory.open(Name::State)?;
            if !header::read(&file, &self.directory.root)
                .is_ok_and(|seed| header::checksum(seed) == self.directory.tag)
            {
                return Err(io::Error::other("the namespace has been replaced"));
            }
            let extend = |new: u64| {
                file.back((header::WORDS as u64 + old) * 8, (new - old) * 8)
                    .map(|()| new)
            };
            let new = extend(end + (end / 4).min(MOST_SPARE_WORDS)).or_else(|_| extend(end))?;
            backed.store(new, Release);
            // A large block may never be touched in full.
            if end - old < MOST_SPARE_WORDS {
                self.state
                    .fault_in(header::WORDS + old as usize..header::WORDS + new as usize);
            }
        }
        Ok(())
    }

    /// Takes the token of a seat that has blocks. A few taken ones are tried first, so that the seats of the
    /// dead are reused even if no one else notices them.
    pub(crate) fn take_seat(&self) -> Result<(u32, Token), OpenError> {
        let hand = &self.state.words()[header::HAND];
        let suspects = (0..2).filter_map(|_| {
            let from = hand.load(Relaxed) as u32;
            let next = self
                .seats_marked(true, from)
                .chain(self.seats_marked(true, 0))
                .next();
            next.inspect(|&number| hand.store(u64::from(number) + 1, Relaxed))
        });
        for number in suspects
            .chain(self.seats_marked(false, 0))
            .chain(self.seats_marked(true, 0))
        {
            let token = Token::take(&self.directory, number)
                .map_err(failure(&self.directory, token::file_of(number)))?;
            if let Some(token) = token {
                self.back_seats(u64::from(number) + 1)
                    .map_err(failure(&self.directory, Name::Seats))?;
                self.marks()[number as usize / 64].fetch_or(1 << (number % 64), Relaxed);
                return Ok((number, token));
            }
        }
        Err(OpenError::Full(self.directory.root.clone()))
    }

    pub(crate) fn back_seats(&self, count: u64) -> Result<(), Errno> {
        let (backed, bytes) = (
            &self.state.words()[header::BACKED_SEATS],
            seat::WORDS as u64 * 8,
        );
        let old = backed.load(Acquire);
        if count > old {
            self.directory
                .open(Name::Seats)?
                .back(old * bytes, (count - old) * bytes)?;
            backed.fetch_max(count, Release);
        }
        Ok(())
    }

    /// The caller holds its token.
    pub(crate) fn mark_free(&self, number: u32) {
        self.marks()[number as usize / 64].fetch_and(!(1 << (number % 64)), Relaxed);
    }

    /// The seats from `from` on that are marked as taken, or those that are not.
    pub(crate) fn seats_marked(&self, is_taken: bool, from: u32) -> impl Iterator<Item = u32> {
        let words = (0..).zip(self.marks()).skip(from as usize / 64);
        let marked = words.flat_map(move |(index, word): (u32, _)| {
            let bits = if is_taken {
                word.load(Relaxed)
            } else {
                !word.load(Relaxed)
            };
            (bits.trailing_zeros()..64)
                .filter(move |bit| bits >> bit & 1 == 1)
                .map(move |bit| index * 64 + bit)
        });
        marked.filter(move |&number| number >= from)
    }

    fn marks(&self) -> &[AtomicU64] {
        &self.state.words()[header::TAKEN..][..SEATS as usize / 64]
    }
}

impl std::fmt::Debug for Namespace {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Namespace")
            .field(&self.directory.root)
            .finish()
    }
}

fn failure(directory: &Directory, name: Name) -> impl FnOnce(Errno) -> OpenError {
    move |errno| OpenError::Io(directory.path(name), errno.into())
}

/// `state` gets its name last, so a namespace that has one is whole.
fn create(root: &Path) -> io::Result<()> {
    match DirBuilder::new().recursive(true).mode(0o700).create(root) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            return Err(Errno::NOTDIR.into());
        }
        made => made?,
    }
    let mut directory = Directory {
        root: root.into(),
        tag: 0,
    };
    let draft = directory.open_or_make(Name::NewState)?;
    retry_on_intr(|| flock(&draft, FlockOperation::LockExclusive))?;
    let made = match fs::exists(directory.path(Name::State))? {
        true => directory.remove(Name::NewState).or(Ok(())),
        false => furnish(&mut directory, &draft),
    };
    flock(&draft, FlockOperation::Unlock)?;
    made
}

fn furnish(directory: &mut Directory, draft: &Descriptor) -> io::Result<()> {
    let mut seed = [[0; 8]; 2];
    retry_on_intr(|| getrandom(seed.as_flattened_mut(), GetRandomFlags::empty()))?;
    let seed = seed.map(u64::from_ne_bytes);
    directory.tag = header::checksum(seed);
    for name in (0..token::FILES).map(token::file_of).chain([Name::Seats]) {
        directory.open_or_make(name)?;
    }
    header::write(draft, seed)?;
    Ok(directory.rename(Name::NewState, Name::State, RenameFlags::empty())?)
}
