//! The compositor between a terminal that the `vt100` crate emulates and a page that notes its keys.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::handshake::POSITION_QUERY;
use super::mirror::Mirror;
use super::{Compositor, Key, Overlay, Position, Size};

#[derive(Default)]
struct Page {
    is_wanted: bool,
    keys: Vec<Key>,
}

impl Overlay for Arc<Mutex<Page>> {
    fn wants_screen(&mut self, _is_shown: bool) -> bool {
        self.lock().is_wanted
    }

    fn draw(&mut self, _columns: usize, _rows: usize) -> Vec<u8> {
        b"the page".into()
    }

    fn note_idle_keyboard(&mut self) {}

    fn note_stray_input(&mut self) {}

    fn press(&mut self, key: Key) {
        self.lock().keys.push(key);
    }

    fn note_blocked_command(&mut self) {}
}

fn size() -> Size {
    Size::new(24, 80)
}

struct Screen {
    compositor: Compositor,
    page: Arc<Mutex<Page>>,
    now: Instant,
    answers_queries: bool,
}

impl Screen {
    fn new() -> Self {
        let page = Arc::<Mutex<Page>>::default();
        let now = Instant::now();
        let compositor = Compositor::new(Box::new(page.clone()), size(), now);
        let mut screen = Self { compositor, page, now, answers_queries: true };
        screen.pass(0);
        screen
    }

    /// Lets time pass, and returns what the terminal is sent.
    fn pass(&mut self, milliseconds: u64) -> String {
        self.now += Duration::from_millis(milliseconds);
        self.compositor.advance(size(), self.now);
        let sent = String::from_utf8(self.compositor.take_for_terminal()).unwrap();
        if self.answers_queries
            && let Some((queries, _)) = sent.rsplit_once(POSITION_QUERY)
        {
            let mut terminal = vt100::Parser::new(size().rows, size().columns, 0);
            for before_query in queries.split(POSITION_QUERY) {
                terminal.process(before_query.as_bytes());
                let (row, column) = terminal.screen().cursor_position();
                self.input(&Position { row: row + 1, column: column + 1 }.report());
            }
        }
        sent
    }

    fn input(&mut self, input: &str) {
        self.compositor.on_input(input.as_bytes(), self.now);
    }

    fn want_page(&mut self, is_wanted: bool) -> String {
        self.page.lock().is_wanted = is_wanted;
        self.pass(0)
    }
}

#[test]
fn a_page_waits_for_a_pause_in_typing_but_not_for_replies() {
    let mut screen = Screen::new();
    screen.input("a");
    screen.want_page(true);
    assert_eq!(screen.pass(999), "");
    screen.input("\x1b[0n");
    assert!(screen.pass(1).ends_with("the page"));
    assert_eq!(screen.compositor.take_for_command(), b"a\x1b[0n");
}

#[test]
fn a_page_waits_no_longer_than_ten_seconds_for_typing_to_pause() {
    let mut screen = Screen::new();
    screen.input("a");
    screen.want_page(true);
    for _ in 0..20 {
        assert!(!screen.compositor.is_covering());
        screen.input("a");
        screen.pass(500);
    }
    assert!(screen.compositor.is_covering());
}

#[test]
fn four_mebibytes_are_held_back_and_then_the_command_waits() {
    let mut screen = Screen::new();
    screen.want_page(true);
    let output = format!("{:1023}\r", "held").repeat(4096);
    let (most, last) = output.split_at(output.len() - 1);
    screen.compositor.on_output(most.as_bytes());
    assert!(screen.compositor.accepts_output());
    screen.compositor.on_output(last.as_bytes());
    assert!(!screen.compositor.accepts_output());
    assert_eq!(screen.pass(1000), "");
    assert!(screen.want_page(false).ends_with(&output));
    assert!(screen.compositor.accepts_output());
}

#[test]
fn a_page_whose_handshake_is_not_answered_takes_no_key_and_is_tried_again() {
    let mut screen = Screen::new();
    screen.answers_queries = false;
    screen.want_page(true);
    screen.input("y");
    screen.pass(4999);
    screen.pass(1);
    assert!(!screen.compositor.is_covering());
    assert_eq!(screen.page.lock().keys, []);
    assert_eq!(screen.compositor.take_for_command(), b"");
    assert!(screen.pass(5000).ends_with("the page"));
}

#[test]
fn a_key_does_not_count_if_an_arrow_or_an_interrupt_follows_it() {
    for (next, expected) in [("", Key::Character('y')), ("\x1b[B", Key::Down), ("\x03", Key::Escape)] {
        let mut screen = Screen::new();
        screen.want_page(true);
        screen.input("y");
        screen.pass(399);
        screen.input(next);
        screen.pass(1000);
        assert_eq!(screen.page.lock().keys, [expected]);
    }
}

#[test]
fn colours_are_reset_after_a_command_that_is_unfinished_or_disguised() {
    let zeros = "0".repeat(1021);
    for (output, is_reset) in [
        ("\x1b]0;title\x07\x1b]4;3;?\x07".to_owned(), false),
        ("\x1b]10;#000000".to_owned(), true),
        ("\x1b%@\u{dd}10;#000000\x07".to_owned(), true),
        (format!("\x1b]000{zeros}10;#000000\x07"), true),
        (format!("\x1b]4;{zeros}1;?;3;#000000\x07"), true),
    ] {
        let mut screen = Screen::new();
        screen.compositor.on_output(output.as_bytes());
        assert_eq!(screen.want_page(true).contains("\x1b]110"), is_reset, "{output:?}");
    }
}

/// Returns what restores the alternate screen after the command has written these pieces to it.
fn restored<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> String {
    let mut mirror = Mirror::new(size());
    mirror.read(b"\x1b[?1049h", |_, _| {});
    for piece in pieces {
        mirror.read(piece, |_, _| {});
    }
    String::from_utf8(mirror.snapshot().restore(size())).unwrap()
}

#[test]
fn text_is_told_from_sequences_wherever_the_output_is_split() {
    let output = "one\x1b]0;title\x07 two\x1bPdata\x1b\\ 界\x1b(0lqk\x1b(Bend".as_bytes();
    for length in 1..=output.len() {
        let restored = restored(output.chunks(length));
        assert!(restored.contains("one two 界┌─┐end"), "{restored:?}");
    }
}

#[test]
fn an_excessive_repetition_is_not_emulated() {
    let restored = restored([b"a\x1b[2b\x1b[65535bz".as_slice()]);
    assert!(restored.contains("aaaz") && !restored.contains("aaaa"), "{restored:?}");
}
