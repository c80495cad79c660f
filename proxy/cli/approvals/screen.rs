//! Labelled rows on a terminal.
//!
//! A value is made printable and wrapped inside its own column, so that nothing an agent chose can pose
//! as a label, a key or a line of Postern's.

use std::io::{self, Write};
use std::time::Duration;

use crossterm::event::{self, Event, KeyCode, KeyEventKind, KeyModifiers};
use crossterm::style::{ContentStyle, Stylize};
use crossterm::{cursor, execute, terminal};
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

/// One line of a page: a dim label, and then a text in a tone.
pub struct Line {
    label: String,
    tone: Tone,
    text: String,
}

impl Line {
    /// Returns a line without a label. `text` is not escaped, so it must be Postern's own.
    pub fn unlabelled(tone: Tone, text: String) -> Self {
        Self { label: String::new(), tone, text }
    }
}

/// Lines of at most `width` columns.
pub struct Page {
    width: usize,
    pub lines: Vec<Line>,
}

impl Page {
    pub fn new(width: usize) -> Self {
        Self { width: width.clamp(MIN_WIDTH, 120), lines: Vec::new() }
    }

    /// Returns the page that is shown in place of a card that does not fit. `way_out` names a key that still works.
    pub fn too_small(columns: usize, rows: usize, way_out: &str) -> Self {
        let mut page = Self::new(columns);
        let text = format!("Too small to approve in. Enlarge this window; {way_out}.");
        for line in textwrap::wrap(&text, columns).into_iter().take(rows.saturating_sub(1)) {
            page.lines.push(Line::unlabelled(Tone::Warning, line.into_owned()));
        }
        page
    }

    pub fn banner(&mut self, tone: Tone, left: &str, right: &str) {
        let text_width = self.width.saturating_sub(right.chars().count() + 3);
        self.lines.push(Line::unlabelled(tone, format!(" {left:text_width$.text_width$} {right} ")));
    }

    pub fn gap(&mut self) {
        self.lines.push(Line::unlabelled(Tone::Plain, String::new()));
    }

    /// Adds a row whose value is shortened to about `max_lines` lines.
    pub fn row(&mut self, label: &str, tone: Tone, value: &str, max_lines: usize) {
        let text_width = self.width - LABEL_WIDTH - 2;
        let value = printable(value);
        let value =
            shorten(&value, (self.width.max(USUAL_WIDTH) - LABEL_WIDTH - 2).saturating_mul(max_lines));
        let options = textwrap::Options::new(text_width).word_splitter(textwrap::WordSplitter::NoHyphenation);
        for (index, line) in textwrap::wrap(&value, options).into_iter().enumerate() {
            let label = format!(" {:LABEL_WIDTH$}", if index == 0 { label } else { "" });
            self.lines.push(Line { label, tone, text: line.into_owned() });
        }
    }

    /// Returns the bytes that replace a terminal's screen with the page.
    pub fn frame(&self) -> Vec<u8> {
        let mut frame = cursor::MoveTo(0, 0).to_string().into_bytes();
        // Writing to a vector cannot fail.
        let _ = self.write(&mut frame, true);
        frame.extend(terminal::Clear(terminal::ClearType::FromCursorDown).to_string().bytes());
        frame
    }

    /// Writes the page, with styles only if `is_terminal` is set.
    pub fn write(&self, out: &mut impl Write, is_terminal: bool) -> io::Result<()> {
        for Line { label, tone, text } in &self.lines {
            if is_terminal {
                let clear_rest = terminal::Clear(terminal::ClearType::UntilNewLine);
                write!(out, "{}{}{clear_rest}\r\n", label.as_str().dim(), tone.style().apply(text))?;
            } else {
                writeln!(out, "{label}{}", text.trim_end())?;
            }
        }
        out.flush()
    }
}

/// Reads single key presses. The terminal is in raw mode until this is dropped.
pub struct Keys(());

impl Keys {
    pub fn take() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        // Pasted text then arrives as a paste event and not as keys, so it cannot answer a card.
        execute!(io::stdout(), event::EnableBracketedPaste)?;
        Ok(Self(()))
    }

    /// Returns whether there is input that has not been read yet.
    pub fn are_waiting(&self) -> io::Result<bool> {
        event::poll(Duration::ZERO)
    }

    /// Waits up to `timeout` for a key press. Ctrl-C is reported as `q`.
    pub fn next(&self, timeout: Duration) -> io::Result<Option<KeyCode>> {
        if !event::poll(timeout)? {
            return Ok(None);
        }
        Ok(match event::read()? {
            Event::Key(key) if key.kind != KeyEventKind::Press => None,
            Event::Key(key) if key.modifiers == KeyModifiers::CONTROL && key.code == KeyCode::Char('c') => {
                Some(KeyCode::Char('q'))
            }
            Event::Key(key) if key.modifiers.is_empty() => Some(key.code),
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

/// The whole terminal. Its earlier contents are restored when this is dropped.
pub struct Screen {
    pub keys: Keys,
    last_frame: Vec<u8>,
}

impl Screen {
    pub fn take() -> io::Result<Self> {
        let keys = Keys::take()?;
        execute!(io::stdout(), terminal::EnterAlternateScreen, terminal::DisableLineWrap, cursor::Hide)?;
        Ok(Self { keys, last_frame: Vec::new() })
    }

    /// Returns the terminal's columns and rows.
    pub fn size() -> (usize, usize) {
        terminal::size()
            .ok()
            .filter(|(columns, rows)| *columns > 0 && *rows > 0)
            .map_or((80, 24), |(columns, rows)| (columns.into(), rows.into()))
    }

    /// Shows the page. Nothing is written if it is unchanged.
    pub fn draw(&mut self, page: &Page) -> io::Result<()> {
        let frame = page.frame();
        if frame != self.last_frame {
            io::stdout().write_all(&frame)?;
            self.last_frame = frame;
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
