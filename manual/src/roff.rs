//! Converts Markdown to a man page, written with the macros of `man(7)`.

use pulldown_cmark::{Event, HeadingLevel, Options, Parser, Tag, TagEnd};

/// A man page that is being built from a stream of Markdown events.
#[derive(Default)]
struct Page {
    /// The roff source so far.
    text: String,
    /// Set inside the top-level heading and inside images, which a man page leaves out.
    is_skipping: bool,
    /// Inside a link to another Markdown page, that page's file name, to print after the link text.
    link_target: Option<String>,
    /// The header cells of the current table, as roff.
    header: Vec<String>,
    /// Inside a table's header row, the length that `text` had when the row began. Each header cell is
    /// appended to `text` like any other text, and then cut off at this offset and moved to `header`.
    header_start: Option<usize>,
    /// The index of the current cell in its row.
    column: usize,
    /// The offset in `text` where the current cell begins: at its `.TP` or `.br` line, which is
    /// followed, in a table of three or more columns, by the column's header as a label.
    cell_start: usize,
    /// The offset in `text` of the current cell's contents.
    content_start: usize,
}

impl Page {
    /// Appends a roff request or macro call, which must be on a line of its own.
    fn request(&mut self, line: &str) {
        if !self.text.is_empty() && !self.text.ends_with('\n') {
            self.text.push('\n');
        }
        self.text += line;
        self.text.push('\n');
    }

    /// Appends text, escaping what roff would interpret or would print as another character.
    fn push_text(&mut self, text: &str) {
        for character in text.chars() {
            match character {
                // A dot at the start of a line would begin a request. `\&` prints nothing.
                '.' if self.text.ends_with('\n') => self.text += "\\&.",
                '\\' => self.text += "\\e",
                '-' => self.text += "\\-",
                '\'' => self.text += "\\(aq",
                '`' => self.text += "\\(ga",
                _ if character.is_ascii() => self.text.push(character),
                _ => self.text += &format!("\\[u{:04X}]", u32::from(character)),
            }
        }
    }

    /// Appends lines that roff must print as they are, without joining or wrapping them.
    fn push_verbatim(&mut self, lines: &str) {
        self.request(".PP\n.nf");
        self.push_text(lines.trim_end());
        self.request(".fi");
    }

    /// Appends the roff for one Markdown event.
    ///
    /// Wide tables do not fit a terminal, so each row becomes a tagged paragraph (`.TP`). Its first
    /// cell is the tag, and each other cell is a line of the body.
    fn push_event(&mut self, event: Event<'_>) {
        match event {
            Event::Start(
                Tag::Heading {
                    level: HeadingLevel::H1,
                    ..
                }
                | Tag::Image { .. },
            ) => self.is_skipping = true,
            Event::End(TagEnd::Heading(HeadingLevel::H1) | TagEnd::Image) => {
                self.is_skipping = false
            }
            _ if self.is_skipping => {}
            Event::Start(Tag::Heading { level, .. }) => {
                self.request(if level == HeadingLevel::H2 {
                    ".SH"
                } else {
                    ".SS"
                })
            }
            Event::Start(Tag::Paragraph) => self.request(".PP"),
            Event::Start(Tag::Item) => self.request(".IP \\(bu 2"),
            Event::Start(Tag::CodeBlock(_)) => self.request(".IP \"\" 4\n.nf"),
            Event::End(TagEnd::CodeBlock) => self.request(".fi"),
            Event::Start(Tag::Strong) => self.text += "\\fB",
            Event::Start(Tag::Emphasis) => self.text += "\\fI",
            Event::End(TagEnd::Strong | TagEnd::Emphasis) => self.text += "\\fR",
            Event::Start(Tag::TableHead) => {
                (self.header, self.header_start) = (Vec::new(), Some(self.text.len()))
            }
            Event::End(TagEnd::TableHead) => {
                self.header_start = None;
                // Only a two-column table prints its header. In a wider one, each cell is labelled
                // with the name of its column instead.
                if let [first, second] = &self.header[..] {
                    self.request(&format!(".TP\n\\fI{first}\\fR\n\\fI{second}\\fR"));
                }
            }
            Event::Start(Tag::Link { dest_url, .. }) => {
                self.link_target = dest_url
                    .split('#')
                    .next()
                    .filter(|page| page.ends_with(".md"))
                    .map(String::from)
            }
            Event::End(TagEnd::Link) => {
                if let Some(page) = self.link_target.take() {
                    self.push_text(&format!(" ({page})"));
                }
            }
            Event::Start(Tag::TableRow) => self.column = 0,
            Event::Start(Tag::TableCell) if self.header_start.is_none() => {
                self.cell_start = self.text.len();
                self.request(if self.column == 0 { ".TP" } else { ".br" });
                // `\&` prints nothing. It keeps `.TP`'s tag line from being empty if the cell is.
                self.text += "\\&";
                if self.column > 0 && self.header.len() > 2 {
                    self.text += &format!("\\fI{}:\\fR ", self.header[self.column]);
                }
                self.content_start = self.text.len();
            }
            Event::End(TagEnd::TableCell) => match self.header_start {
                Some(start) => self.header.push(self.text.split_off(start)),
                None => {
                    // An empty cell would leave a label with nothing after it.
                    if self.column > 0 && self.text.len() == self.content_start {
                        self.text.truncate(self.cell_start);
                    }
                    self.column += 1;
                }
            },
            Event::Code(code) => {
                self.text += "\\fB";
                self.push_text(&code);
                self.text += "\\fR";
            }
            Event::Text(text) => self.push_text(&text),
            Event::SoftBreak => self.text.push(' '),
            _ => {}
        }
    }
}

/// Returns the roff source of a man page. `section` is its number in the manual. `names` and `summary`
/// form its NAME section. Each of `synopses` is printed verbatim under SYNOPSIS. `markdown` becomes
/// DESCRIPTION, and each second-level heading in it starts a further section.
pub fn page(
    section: u8,
    names: &[String],
    summary: &str,
    synopses: &[String],
    markdown: &str,
    see_also: &[String],
) -> String {
    let mut page = Page::default();
    // `.nh` turns off hyphenation, and `.ad l` leaves the right margin unjustified.
    page.request(&format!(
        ".TH {} {section} \"\" \"throng {}\"\n.nh\n.ad l\n.SH NAME",
        names[0].to_uppercase(),
        env!("CARGO_PKG_VERSION")
    ));
    page.push_text(&format!("{} - {summary}", names.join(", ")));
    page.request(".SH SYNOPSIS");
    synopses
        .iter()
        .for_each(|synopsis| page.push_verbatim(synopsis));
    page.request(".SH DESCRIPTION");
    Parser::new_ext(markdown, Options::ENABLE_TABLES).for_each(|event| page.push_event(event));
    page.request(".SH \"SEE ALSO\"");
    page.push_text(&format!(
        "{}, and the other pages in /usr/share/doc/throng\n",
        see_also.join(", ")
    ));
    page.text
}
