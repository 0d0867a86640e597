//! The options of `top`.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::time::Duration;

use throng_scan::Scope;

use super::groups::{self, ByOption};
use super::layout::{DEFAULT_COLUMNS, SCREEN_COLUMNS};
use super::numbers::Scale;
use super::settings::{Settings, parse_order};
use super::{catalog, saved, toprc};
use crate::view::columns::{Column, top};
use crate::view::origin::{Origin, OriginOptions};
use crate::view::select::{Attribute, Rule, Selection};
use crate::view::{arguments, output};

/// The maximum line width of procps's `top`.
pub const MAX_WIDTH: u16 = 512;

/// Watches processes and threads. On the screen, h lists the keys.
#[derive(clap::Parser)]
#[command(
    bin_name = "throng top",
    mut_args = arguments::allow_repetition,
    infer_long_args = true
)]
pub struct Options {
    /// Print frames one after another, in procps's layout
    #[arg(short, long)]
    batch_mode: bool,
    /// Ignore any toprc, and the saved settings
    #[arg(short = 'A', long)]
    apply_defaults: bool,
    /// Print one JSON object for each frame
    #[arg(long)]
    pub json: bool,
    /// End after this many frames; a batch from a snapshot or a recording has one by default
    #[arg(short = 'n', long, value_name = "NUMBER", value_parser = clap::value_parser!(u64).range(1..))]
    pub iterations: Option<u64>,
    /// The time between frames: 1.5 on the screen and 3 in batches by default. A recording plays at
    /// 0.25, and a batch has each of its samples
    #[arg(short, long, value_name = "SECONDS", value_parser = arguments::seconds, allow_hyphen_values = true)]
    pub delay: Option<Duration>,
    /// Show threads
    #[arg(short = 'H', long)]
    threads_show: bool,
    /// Show groups of threads
    #[arg(long, value_name = "WHAT")]
    by: Option<ByOption>,
    /// Show command lines, or names if command lines are saved
    #[arg(short, long)]
    cmdline_toggle: bool,
    /// Leave out the tasks that used no CPU
    #[arg(short, long)]
    idle_toggle: bool,
    /// Only these processes, or those of these threads; 0 is this one
    #[arg(short, long, value_name = "PIDS", conflicts_with_all = ["filter_only_euser", "filter_any_user"])]
    pid: Vec<String>,
    /// Only this effective user's, or after ! all but those
    #[arg(
        short = 'u',
        long,
        value_name = "USER",
        conflicts_with = "filter_any_user"
    )]
    filter_only_euser: Option<OsString>,
    /// The same for a real, effective, saved or file system user
    #[arg(short = 'U', long, value_name = "USER")]
    filter_any_user: Option<OsString>,
    /// Sort by this field, highest first, or after - lowest first
    #[arg(short = 'o', long, value_name = "FIELD", allow_hyphen_values = true)]
    sort_override: Option<String>,
    /// Also show these fields: any from -O or from ps L; syscall, futex, process; or the rates
    /// rbytes/s, wbytes/s, rchars/s, wchars/s, majflt/s, minflt/s, nvcsw/s, nivcsw/s, %delay, %usr,
    /// %sys, rss/s, fds/s
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        conflicts_with = "by"
    )]
    fields: Vec<String>,
    /// List the fields
    #[arg(short = 'O', long)]
    pub list_fields: bool,
    /// The width of a batch; with no number, $COLUMNS or 512
    #[arg(short, long, value_name = "COLUMNS", value_parser = clap::value_parser!(u16).range(3..=i64::from(MAX_WIDTH)))]
    pub width: Option<Option<u16>>,
    /// Show each CPU
    #[arg(short = '1', long)]
    single_cpu_toggle: bool,
    /// Count reaped children's time with their parent's
    // `--a` was short for this before there was `--apply-defaults`.
    #[arg(short = 'S', long, alias = "a")]
    accum_time_toggle: bool,
    /// The unit of a batch's summary: m by default
    #[arg(short = 'E', long, value_name = "UNIT", ignore_case = true)]
    scale_summary_mem: Option<Scale>,
    /// The least unit of a batch's rows: k by default
    #[arg(short = 'e', long, value_name = "UNIT", ignore_case = true)]
    scale_task_mem: Option<Scale>,
    /// Send no signals, and change no nice values
    #[arg(short, long)]
    secure_mode: bool,
    #[command(flatten)]
    pub origin: OriginOptions,
    /// Show the version
    #[arg(short = 'V', short_alias = 'v', long)]
    pub version: bool,
}

impl Options {
    /// Whether to print frames in sequence, rather than run the interactive screen.
    pub fn is_batch(&self) -> bool {
        self.batch_mode
            || self.json
            || (self.iterations.is_some() && !std::io::stdout().is_terminal())
    }

    /// The settings before any option is applied.
    fn saved_settings(&self) -> Result<Settings, String> {
        // procps has neither JSON nor groups, so a `toprc` says nothing of them.
        let is_read = !self.apply_defaults && !self.json && self.by.is_none();
        let saved = if is_read { toprc::load()? } else { None };
        let mut settings = saved.unwrap_or_else(|| Settings {
            delay: Duration::from_millis(if self.is_batch() { 3000 } else { 1500 }),
            ..Settings::default()
        });
        if !self.is_batch() {
            let appearance = &mut settings.appearance;
            appearance.has_toprc_columns = appearance.columns != DEFAULT_COLUMNS;
            if !appearance.has_toprc_columns {
                appearance.columns = SCREEN_COLUMNS.into();
            }
            if !self.apply_defaults {
                saved::load(&mut settings)?;
            }
        }
        toprc::restrict(&mut settings);
        Ok(settings)
    }

    /// Applies the options that turn something on or off, or replace a saved value.
    fn apply_toggles(&self, settings: &mut Settings) {
        settings.shows_threads |= self.threads_show;
        // These options ask for tasks, even if a grouping is saved.
        let wants_tasks =
            self.threads_show || !self.fields.is_empty() || self.sort_override.is_some();
        let saved_by = settings.by.filter(|_| !wants_tasks);
        settings.set_by(self.by.map(Into::into).or(saved_by));
        settings.shows_arguments ^= self.cmdline_toggle;
        settings.hides_idle ^= self.idle_toggle;
        settings.with_children ^= self.accum_time_toggle;
        settings.is_secure |= self.secure_mode;
        settings.is_tree &= self.sort_override.is_none();
        settings.delay = self.delay.unwrap_or(settings.delay);
        let appearance = &mut settings.appearance;
        appearance.shows_each_cpu ^= self.single_cpu_toggle;
        appearance.shows_states |= self.single_cpu_toggle;
        appearance.summary_scale = self.scale_summary_mem.unwrap_or(appearance.summary_scale);
        appearance.task_scale = self.scale_task_mem.unwrap_or(appearance.task_scale);
        if self.idle_toggle {
            appearance.max_rows = usize::MAX;
        }
        if settings.is_tree && self.is_batch() {
            // procps's forest ignores the sort field.
            settings.order = (&top::STARTED, true);
        }
    }

    /// Builds the initial settings, looking up users and PIDs in `origin`.
    pub fn settings(&self, origin: &Origin) -> Result<Settings, String> {
        let mut settings = self.saved_settings()?;
        drop_unavailable(&mut settings, origin);
        self.apply_toggles(&mut settings);
        for word in self
            .pid
            .iter()
            .flat_map(|list| list.split([',', ' ']))
            .filter(|word| !word.is_empty())
        {
            let pid = match word.parse() {
                Ok(0) => origin.own_pid().unwrap_or_default(),
                Ok(id) => origin.process_of(id),
                Err(_) => return Err(format!("{word:?} is not a process ID")),
            };
            settings.pids.push(pid);
        }
        if !self.pid.is_empty() && settings.pids.is_empty() {
            return Err("-p has no process ID".into());
        }
        if let Some(user) = &self.filter_only_euser {
            settings.selection =
                select_user(origin, user.as_encoded_bytes(), &[Attribute::EffectiveUser])?;
        }
        if let Some(user) = &self.filter_any_user {
            let attributes = [
                Attribute::RealUser,
                Attribute::EffectiveUser,
                Attribute::SavedUser,
                Attribute::FilesystemUser,
            ];
            settings.selection = select_user(origin, user.as_encoded_bytes(), &attributes)?;
        }
        for name in &self.fields {
            let column = catalog::find_to_show(name)?;
            catalog::check_not_live_only(column, origin)?;
            let columns = &mut settings.appearance.columns;
            if *column == top::COMMAND && !columns.contains(&column) {
                columns.push(column);
            }
            let named = (name.clone(), column);
            if !settings.extra_columns.contains(&named) {
                settings.extra_columns.push(named);
            }
        }
        if let Some(order) = &self.sort_override {
            self.apply_order(order, &mut settings, origin)?;
        }
        if !self.is_batch() {
            settings.place_extra_columns();
        }
        Ok(settings)
    }

    /// Applies `-o`. It adds the column if none shows that value, except where procps's `top -b` has
    /// the field and would not show it.
    fn apply_order(
        &self,
        order: &str,
        settings: &mut Settings,
        origin: &Origin,
    ) -> Result<(), String> {
        let (name, is_ascending) = parse_order(order, settings.order.1 && self.by.is_none());
        if let Some(by) = settings.by {
            settings.group_order = (groups::Column::named(name, by)?, is_ascending);
            return Ok(());
        }
        let column = catalog::find_to_sort(name)?;
        catalog::check_not_live_only(column, origin)?;
        settings.order = (column, is_ascending);
        let extra = settings.extra_columns.iter().map(|(_, column)| column);
        let is_shown = (settings.appearance.columns.iter().chain(extra))
            .any(|other| other.order == column.order);
        let is_as_procps = self.is_batch() && !self.json && top::ALL.contains(&column);
        if !is_shown && !is_as_procps {
            settings.extra_columns.push((name.into(), column));
        }
        Ok(())
    }
}

/// Removes the saved columns, and the saved order, whose values a snapshot file lacks. Unlike an
/// option, saved settings were not written with that file in mind, so this only warns.
fn drop_unavailable(settings: &mut Settings, origin: &Origin) {
    let check = |column: &Column, fields| {
        catalog::check_not_live_only(column, origin)?;
        origin.check_fields(fields, Scope::Processes)
    };
    let columns = &mut settings.appearance.columns;
    columns.retain(|column| {
        let warn = |cause| output::warn(format_args!("{} is left out: {cause}", column.header));
        check(column, column.source.fields).map_err(warn).is_ok()
    });
    (settings.extra_columns).retain(|(_, column)| columns.contains(column));
    let (sorted, _) = settings.order;
    if let Err(cause) = check(sorted, sorted.order.fields) {
        output::warn(format_args!("sorting by %CPU instead: {cause}"));
        settings.order = Settings::default().order;
    }
}

/// Selects the tasks for which any of `attributes` is the user that `word` names. A leading `!`
/// inverts the selection. An empty `word` gives `None`, which selects all tasks.
pub fn select_user(
    origin: &Origin,
    word: &[u8],
    attributes: &[Attribute],
) -> Result<Option<Selection>, String> {
    if word.is_empty() {
        return Ok(None);
    }
    let user = origin
        .users()
        .find(word.strip_prefix(b"!").unwrap_or(word))?;
    Ok(Some(Selection {
        rules: attributes
            .iter()
            .map(|&attribute| Rule::one_of(attribute, vec![user]))
            .collect(),
        negated: word.starts_with(b"!"),
        ..Selection::default()
    }))
}
