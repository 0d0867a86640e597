//! Personalities: the ways in which the environment makes `ps` act like that of another Unix.

use std::env;
use std::os::unix::ffi::OsStrExt;

use crate::view::arguments::env_var;

/// What a personality changes. The default changes nothing.
#[derive(Clone, Copy, Default)]
pub struct Personality {
    /// Whether letters are BSD options even after a dash.
    pub ignores_dashes: bool,
    /// Whether the default selection and columns are BSD's, even without a BSD option.
    pub has_bsd_defaults: bool,
    /// Whether BSD's selection leaves out session leaders unless `g` is given.
    pub hides_leaders: bool,
    /// Whether `h` repeats the header on each page, instead of removing it.
    pub h_repeats_header: bool,
    pub m: LetterM,
    /// What `-x` means, if it is a UNIX option.
    pub x: Option<LetterX>,
    pub formats: Formats,
    /// The environment variable that chose it, unless it is the default.
    pub variable: Option<&'static str>,
}

/// What BSD's `m` means.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum LetterM {
    #[default]
    ShowsThreads,
    SortsByMemory,
    /// An old format with memory columns.
    MemoryFormat,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LetterX {
    /// System V's: the same as `-y`.
    AsY,
    /// HP-UX's: whole command lines, in place of names.
    WholeCommand,
}

/// Whose standard formats options such as `-l` and `u` select.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Formats {
    #[default]
    Standard,
    Debian,
    Digital,
    FreeBsd,
    Irix,
    Linux,
    Os390,
}

impl Personality {
    /// The personality that `PS_PERSONALITY` or else `CMD_ENV` names, unless `I_WANT_A_BROKEN_PS`
    /// is set. As in procps, an unknown name means the default: other programs read `CMD_ENV` too.
    pub fn from_environment() -> Self {
        const BROKEN: &str = "I_WANT_A_BROKEN_PS";
        let with_value = |variable| Some((variable, env_var(variable)?));
        let chosen = (env::var_os(BROKEN).map(|_| (BROKEN, "old".into())))
            .or_else(|| with_value("PS_PERSONALITY"))
            .or_else(|| with_value("CMD_ENV"));
        let personality = chosen.and_then(|(variable, name)| {
            Some(Self {
                variable: Some(variable),
                ..Self::named(&name.as_bytes().to_ascii_lowercase())?
            })
        });
        personality.unwrap_or_default()
    }

    /// The personality with this name, or `None` if the name means the default.
    fn named(name: &[u8]) -> Option<Self> {
        let with_formats = |formats| Self {
            formats,
            ..Self::default()
        };
        let bsd_with_formats = |formats| Self {
            has_bsd_defaults: true,
            ..with_formats(formats)
        };
        let with_x = |x| Self {
            x: Some(x),
            ..Self::default()
        };
        Some(match name {
            b"aix" => with_formats(Formats::FreeBsd),
            b"bsd" => Self {
                ignores_dashes: true,
                h_repeats_header: true,
                m: LetterM::SortsByMemory,
                ..bsd_with_formats(Formats::FreeBsd)
            },
            b"compaq" | b"digital" | b"tru64" => Self {
                h_repeats_header: true,
                ..bsd_with_formats(Formats::Digital)
            },
            b"debian" | b"gnu" => Self {
                m: LetterM::MemoryFormat,
                ..bsd_with_formats(Formats::Debian)
            },
            b"hp" | b"hpux" => with_x(LetterX::WholeCommand),
            b"irix" | b"sgi" if !follows_xpg() => with_formats(Formats::Irix),
            b"linux" => with_formats(Formats::Linux),
            b"old" => Self {
                ignores_dashes: true,
                m: LetterM::MemoryFormat,
                ..bsd_with_formats(Formats::Standard)
            },
            b"390" | b"os390" | b"s390" => with_formats(Formats::Os390),
            b"sco" | b"svr4" | b"sysv" => with_x(LetterX::AsY),
            b"sunos4" => Self {
                hides_leaders: true,
                ..bsd_with_formats(Formats::FreeBsd)
            },
            _ => return None,
        })
    }
}

/// Whether `_XPG` asks for the X/Open standard's behaviour in place of IRIX's own.
fn follows_xpg() -> bool {
    env_var("_XPG").is_some_and(|level| matches!(level.as_bytes(), [b'1'..=b'9', ..]))
}
