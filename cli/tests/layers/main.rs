//! Imports point down only, between crates and between the folders of `cli/src`.
//! `docs/architecture.md` draws the layers.

mod crates;
mod modules;
