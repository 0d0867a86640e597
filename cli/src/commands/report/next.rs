//! Choosing the command to run next, and quoting it for a shell.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::Access;
use throng_analysis::report::Finding;

use crate::view::locale::Charset;
use crate::view::recording::time;
use crate::view::shell_quote;

pub struct Chooser<'a> {
    /// The later snapshot or the recording, if the report is not of the live host.
    snapshot: Option<&'a Path>,
    /// How a shell finds this program.
    throng: Vec<u8>,
    charset: Charset,
}

impl<'a> Chooser<'a> {
    pub fn new(snapshot: Option<&'a Path>, charset: Charset) -> Self {
        let invoked_as = std::env::args_os()
            .next()
            .filter(|_| !is_installed(b"throng"));
        Self {
            snapshot,
            throng: invoked_as.map_or(b"throng".into(), |path| path.as_bytes().into()),
            charset,
        }
    }

    /// The best of the commands that can run here.
    pub fn line(&self, finding: &Finding) -> String {
        let next = &finding.next;
        let at = finding.period.map(|period| time::exact(period.worst));
        let at = at.as_ref().map(|time| [b"--at", time.as_bytes()]);
        let tool =
            (next.tools.iter()).find(|words| self.snapshot.is_none() && is_installed(&words[0]));
        let words: Vec<&[u8]> = match tool {
            Some(words) => words.iter().map(Vec::as_slice).collect(),
            None => {
                let from = self
                    .snapshot
                    .map(|file| [b"--from", file.as_os_str().as_bytes()]);
                let own = next.throng.iter().map(String::as_bytes);
                [&self.throng[..]]
                    .into_iter()
                    .chain(own)
                    .chain(from.into_iter().flatten())
                    .chain(at.into_iter().flatten())
                    .collect()
            }
        };
        let mut line = Vec::new();
        for word in words {
            line.extend((!line.is_empty()).then_some(b' '));
            shell_quote::push_word(word, self.charset, &mut line);
        }
        String::from_utf8_lossy(&line).into_owned()
    }
}

fn is_installed(program: &[u8]) -> bool {
    let directories = std::env::var_os("PATH").unwrap_or_default();
    let can_run = |file: &Path| rustix::fs::access(file, Access::EXEC_OK).is_ok() && file.is_file();
    std::env::split_paths(&directories)
        .any(|directory| can_run(&directory.join(OsStr::from_bytes(program))))
}
