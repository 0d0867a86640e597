//! The recordings that `throng record` keeps. throng's `docs/recording-format.md` gives their bytes.
//!
//! ```text
//! directory --> segments: throng-0000000001.rec, ...     `directory`
//! segment   --> header, key frame, delta, delta, ...     `segment`
//! block     --> summary, state, exits                    `segment`
//! state     --> changed and gone tasks                   `table`, `record`
//!               lines of metadata, and notes             `lines`, `notes`
//! exits     --> the tasks that ended                     `exits`
//! ```
//!
//! Each *sample* is one block, which holds what changed since the sample before. A segment's first
//! block, its *key frame*, holds the changes from an empty host. So any segment can be read, deleted or
//! damaged without affecting another.
//!
//! A [`Writer`] appends samples. A [`Recording`] finds them by time, and a [`Player`] applies blocks
//! to rebuild one. Both sides hold the tasks in a [`Table`], which changes only by decoding, so the
//! writer's is always what a reader's will be.

mod directory;
mod exits;
mod export;
mod lines;
mod notes;
mod player;
mod reader;
mod record;
mod segment;
mod table;
mod varint;
mod writer;

pub use exits::{Exit, ExitList, Exited};
pub use export::export;
pub use notes::{LockId, Note};
pub use player::Player;
pub use reader::{Position, Recording, Sample};
pub use segment::{Origin, Summary, is_segment, rewrite};
pub use table::{MAX_RECORDS, Table};
pub use writer::{Contents, Retention, Writer};

/// Why bytes cannot be decoded.
type Invalid = &'static str;
