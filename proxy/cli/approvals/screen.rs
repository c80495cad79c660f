//! Labelled rows on a terminal.
//!
//! A value is made printable and wrapped inside its own column, so that nothing an agent chose can pose
//! as a label, a key or a line of Postern's.

use std::io::{self, Write};
use std::time::Duration;

use crossterm::event::{self, Event, KeyCode, KeyEventKind, KeyModifiers};
use crossterm::style::{ContentStyle, Stylize};
use crossterm::{cursor, execute, queue, terminal};
use postern_types::text::{printable, shorten};

const LABEL_WIDTH: usize = 12;
/// The lines of a page are cut off in a terminal with fewer columns.
pub const MIN_WIDTH: usize = LABEL_WIDTH + 20;
/// A narrower page wraps its values over more lines, and shortens them no further than one of this width.
const USUAL_WIDTH: usize = 80;

#[derive(Clone, Copy)]
pub enum Tone {
    Plain,
    Strong,
    Faint,
    Warning,
    SessionBanner,
    CallBanner,
}

impl Tone {
    fn style(self) -> ContentStyle {
        let plain = ContentStyle::new();
        match self {
            Self::Plain => plain,
            Self::Strong => plain.bold(),
            Self::Faint => plain.dim(),
            Self::Warning => plain.yellow().bold(),
            Self::SessionBanner => plain.cyan().reverse().bold(),
            Self::CallBanner => plain.red().reverse().bold(),
        }
    }
}

/// Lines of at most `width` columns, each a label and a text in a tone.
pub struct Page {
    pub width: usize,
    pub lines: Vec<(String, Tone, String)>,
}

impl Page {
    pub fn new(width: usize) -> Self {
        Self { width: width.clamp(MIN_WIDTH, 120), lines: Vec::new() }
    }

    pub fn banner(&mut self, tone: Tone, left: &str, right: &str) {
        let room = self.width.saturating_sub(right.chars().count() + 3);
        self.lines.push((String::new(), tone, format!(" {left:room$.room$} {right} ")));
    }

    pub fn gap(&mut self) {
        self.lines.push((String::new(), Tone::Plain, String::new()));
    }

    /// Adds a row whose value is shortened to about `most` lines.
    pub fn row(&mut self, label: &str, tone: Tone, value: &str, most: usize) {
        let room = self.width - LABEL_WIDTH - 2;
        let value = printable(value);
        let value = shorten(&value, (self.width.max(USUAL_WIDTH) - LABEL_WIDTH - 2).saturating_mul(most));
        let options = textwrap::Options::new(room).word_splitter(textwrap::WordSplitter::NoHyphenation);
        for (index, line) in textwrap::wrap(&value, options).into_iter().enumerate() {
            self.lines.push((
                format!(" {:LABEL_WIDTH$}", if index == 0 { label } else { "" }),
                tone,
                line.into_owned(),
            ));
        }
    }

    pub fn write(&self, out: &mut impl Write, is_terminal: bool) -> io::Result<()> {
        for (label, tone, text) in &self.lines {
            match is_terminal {
                true => write!(
                    out,
                    "{}{}{}\r\n",
                    label.as_str().dim(),
                    tone.style().apply(text),
                    terminal::Clear(terminal::ClearType::UntilNewLine)
                )?,
                false => writeln!(out, "{label}{}", text.trim_end())?,
            }
        }
        out.flush()
    }
}

/// The keyboard, one key at a time, for as long as this lives.
pub struct Keys(());

impl Keys {
    pub fn take() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        // Pasted text then arrives as such, and cannot answer a card.
        execute!(io::stdout(), event::EnableBracketedPaste).map(|()| Self(()))
    }

    pub fn are_waiting(&self) -> io::Result<bool> {
        event::poll(Duration::ZERO)
    }

    /// Ctrl-C reads as `q`.
    pub fn next(&self, patience: Duration) -> io::Result<Option<KeyCode>> {
        Ok(match event::poll(patience)?.then(event::read).transpose()? {
            Some(Event::Key(key)) if key.kind != KeyEventKind::Press => None,
            Some(Event::Key(key))
                if key.modifiers == KeyModifiers::CONTROL && key.code == KeyCode::Char('c') =>
            {
                Some(KeyCode::Char('q'))
            }
            Some(Event::Key(key)) if key.modifiers.is_empty() => Some(key.code),
            _ => None,
        })
    }
}

impl Drop for Keys {
    fn drop(&mut self) {
        let _ = execute!(io::stdout(), event::DisableBracketedPaste);
        let _ = terminal::disable_raw_mode();
    }
}

/// The whole terminal, given back as it was when this is dropped.
pub struct Screen {
    pub keys: Keys,
    drawn: Vec<u8>,
}

impl Screen {
    pub fn take() -> io::Result<Self> {
        let keys = Keys::take()?;
        execute!(io::stdout(), terminal::EnterAlternateScreen, terminal::DisableLineWrap, cursor::Hide)?;
        Ok(Self { keys, drawn: Vec::new() })
    }

    /// Columns and rows.
    pub fn size() -> (usize, usize) {
        terminal::size()
            .ok()
            .filter(|(columns, rows)| *columns > 0 && *rows > 0)
            .map_or((80, 24), |(columns, rows)| (columns.into(), rows.into()))
    }

    pub fn draw(&mut self, page: &Page) -> io::Result<()> {
        let mut frame = Vec::new();
        queue!(frame, cursor::MoveTo(0, 0))?;
        page.write(&mut frame, true)?;
        queue!(frame, terminal::Clear(terminal::ClearType::FromCursorDown))?;
        if frame != self.drawn {
            io::stdout().write_all(&frame)?;
            self.drawn = frame;
        }
        io::stdout().flush()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ =
            execute!(io::stdout(), cursor::Show, terminal::EnableLineWrap, terminal::LeaveAlternateScreen);
    }
}
