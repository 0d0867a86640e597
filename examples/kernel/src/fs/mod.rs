//! Files: a tree in memory, pipes, terminals and sockets. No permission is checked.

mod calls;
pub mod descriptors;
pub mod file;
pub mod io;
pub mod path;
pub mod pipe;
pub mod tree;
pub mod tty;
