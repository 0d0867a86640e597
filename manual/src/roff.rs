//! From Markdown to a man page.

use pulldown_cmark::{Event, HeadingLevel, Options, Parser, Tag, TagEnd};

#[derive(Default)]
struct Page {
    text: String,
    /// Within a title or a picture, which a man page does without.
    is_muted: bool,
    /// Within a link, the page that it leads to.
    link: Option<String>,
    header: Vec<String>,
    /// Within a table's header, the start of the current cell.
    header_cell: Option<usize>,
    column: usize,
    /// Where the current cell starts, and where its contents do.
    cell: (usize, usize),
}

impl Page {
    /// Adds a line of its own.
    fn request(&mut self, line: &str) {
        if !self.text.is_empty() && !self.text.ends_with('\n') {
            self.text.push('\n');
        }
        self.text += line;
        self.text.push('\n');
    }

    fn words(&mut self, words: &str) {
        for character in words.chars() {
            match character {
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

    fn verbatim(&mut self, lines: &str) {
        self.request(".PP\n.nf");
        self.words(lines.trim_end());
        self.request(".fi");
    }

    /// A table's row becomes a paragraph that hangs from its first cell, since wide tables do not fit a terminal.
    fn take(&mut self, event: Event<'_>) {
        match event {
            Event::Start(
                Tag::Heading {
                    level: HeadingLevel::H1,
                    ..
                }
                | Tag::Image { .. },
            ) => self.is_muted = true,
            Event::End(TagEnd::Heading(HeadingLevel::H1) | TagEnd::Image) => self.is_muted = false,
            _ if self.is_muted => {}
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
                (self.header, self.header_cell) = (Vec::new(), Some(self.text.len()))
            }
            Event::End(TagEnd::TableHead) => {
                self.header_cell = None;
                // A wider table's cells carry their own labels.
                if let [first, second] = &self.header[..] {
                    self.request(&format!(".TP\n\\fI{first}\\fR\n\\fI{second}\\fR"));
                }
            }
            Event::Start(Tag::Link { dest_url, .. }) => {
                self.link = dest_url
                    .split('#')
                    .next()
                    .filter(|page| page.ends_with(".md"))
                    .map(String::from)
            }
            Event::End(TagEnd::Link) => {
                if let Some(page) = self.link.take() {
                    self.words(&format!(" ({page})"));
                }
            }
            Event::Start(Tag::TableRow) => self.column = 0,
            Event::Start(Tag::TableCell) if self.header_cell.is_none() => {
                let start = self.text.len();
                self.request(if self.column == 0 { ".TP" } else { ".br" });
                self.text += "\\&";
                if self.column > 0 && self.header.len() > 2 {
                    self.text += &format!("\\fI{}:\\fR ", self.header[self.column]);
                }
                self.cell = (start, self.text.len());
            }
            Event::End(TagEnd::TableCell) => match self.header_cell {
                Some(start) => self.header.push(self.text.split_off(start)),
                None if self.text.len() == self.cell.1 && self.column > 0 => {
                    (_, self.column) = (self.text.truncate(self.cell.0), self.column + 1)
                }
                None => self.column += 1,
            },
            Event::Code(code) => {
                self.text += "\\fB";
                self.words(&code);
                self.text += "\\fR";
            }
            Event::Text(text) => self.words(&text),
            Event::SoftBreak => self.text.push(' '),
            _ => {}
        }
    }
}

pub fn page(
    section: u8,
    names: &[String],
    purpose: &str,
    synopses: &[String],
    markdown: &str,
    related: &[String],
) -> String {
    let mut page = Page::default();
    page.request(&format!(
        ".TH {} {section} \"\" \"throng {}\"\n.nh\n.ad l\n.SH NAME",
        names[0].to_uppercase(),
        env!("CARGO_PKG_VERSION")
    ));
    page.words(&format!("{} - {purpose}", names.join(", ")));
    page.request(".SH SYNOPSIS");
    synopses.iter().for_each(|synopsis| page.verbatim(synopsis));
    page.request(".SH DESCRIPTION");
    Parser::new_ext(markdown, Options::ENABLE_TABLES).for_each(|event| page.take(event));
    page.request(".SH \"SEE ALSO\"");
    page.words(&format!(
        "{}, and the other pages in /usr/share/doc/throng\n",
        related.join(", ")
    ));
    page.text
}
