//! The prompts on the last line.

use throng_analysis::groups::Grouper;

use super::{AfterKey, Chosen, Mode, Viewer};
use crate::commands::top::options::select_user;
use crate::commands::top::renice;
use crate::commands::top::screen::keys::Key;
use crate::view::signal::Signal;
use crate::view::{arguments, select};

/// What the prompt on the last line asks for.
#[derive(Clone)]
pub enum Prompt {
    Search,
    Filter,
    User,
    Delay,
    /// The time of a recording to go to.
    Time,
    Signal(Chosen),
    Nice(Chosen),
}

impl Viewer {
    /// Handles a key at a prompt. A search or a filter takes effect as it is typed.
    pub(super) fn edit_prompt(&mut self, prompt: Prompt, mut text: String, key: Key) -> AfterKey {
        match key {
            Key::Char(character) | Key::Pasted(character) => text.push(character),
            Key::Backspace => drop(text.pop()),
            Key::Control('u') | Key::Escape => text.clear(),
            Key::Enter => {
                return self
                    .submit_prompt(prompt, text.trim())
                    .unwrap_or_else(|error| {
                        self.message = Some(error);
                        AfterKey::Continue
                    });
            }
            _ => {}
        }
        match (&prompt, key) {
            (Prompt::Search, Key::Function(3) | Key::Down) => self.find(1),
            (Prompt::Search, _) => {
                self.search.text = text.to_lowercase();
                self.find(0);
            }
            (Prompt::Filter, _) => {
                self.settings.filter = text.to_lowercase();
                self.arrange();
            }
            _ => {}
        }
        if key != Key::Escape {
            self.mode = Mode::Prompting(prompt, text);
        }
        AfterKey::Continue
    }

    /// Acts on the text of a prompt when Enter is pressed.
    fn submit_prompt(&mut self, prompt: Prompt, text: &str) -> Result<AfterKey, String> {
        match prompt {
            Prompt::Search | Prompt::Filter => {}
            Prompt::User => {
                self.settings.selection = select_user(
                    &self.origin,
                    text.as_bytes(),
                    &[select::Attribute::EffectiveUser],
                )?;
                // Reset the baseline for growth, because selecting other tasks changes the groups'
                // sizes.
                (self.selection_title, self.grouper, self.saved_group_view) =
                    (format!("user {text}"), Grouper::default(), None);
                self.arrange();
            }
            Prompt::Delay | Prompt::Time | Prompt::Nice(_) if text.is_empty() => {}
            Prompt::Time => self.jump(text)?,
            Prompt::Nice(chosen) => return Ok(self.renice(&chosen, renice::parse(text)?)),
            Prompt::Delay => {
                self.settings.delay = arguments::seconds(text)?;
                return Ok(AfterKey::Scan);
            }
            Prompt::Signal(target) => {
                let signal = if text.is_empty() {
                    Signal::TERM
                } else {
                    Signal::parse(text)?
                };
                self.mode = Mode::Confirming(target, signal);
            }
        }
        Ok(AfterKey::Continue)
    }
}
