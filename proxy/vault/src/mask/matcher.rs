//! Searches bytes for the forms of some secrets, however they are escaped.

use std::ops::Range;
use std::sync::Arc;

use super::forms::{Form, OPENING};
use super::prefilter::{MAX_SPELLING, Prefilter};
use super::unescape::{Unescaper, canonical, starts_escape};

/// Encoders wrap lines at 60 columns or more, so a much shorter line is not wrapped text.
const MIN_WRAPPED_LINE: usize = 32;
/// How many escapes may be open inside each other, besides those that a secret seems to have itself.
const MAX_NESTING: usize = 4;

/// What a search has found.
#[derive(Default)]
pub(super) struct Scan {
    pub found: Vec<Range<usize>>,
    /// The first place from which the bytes may be a form that has yet to end.
    pub unfinished: Option<usize>,
    /// Whether the unfinished bytes hold a form's whole opening, and so are unlikely to be chance.
    pub has_opening: bool,
}

/// A place at which a form's opening was found.
struct Opening<'a> {
    start: usize,
    form: &'a Form,
}

pub(super) struct Matcher {
    /// Sorted by text, so that those with a common start are neighbours.
    forms: Vec<Arc<Form>>,
    prefilter: Prefilter,
    max_open_escapes: usize,
    shortest: usize,
    longest: usize,
}

impl Matcher {
    pub fn new(mut forms: Vec<Arc<Form>>) -> Self {
        forms.sort_by(|a, b| a.text.cmp(&b.text));
        forms.dedup();
        let escapes_in = |form: &Arc<Form>| form.written.iter().filter(|byte| starts_escape(**byte)).count();
        let max_open_escapes = MAX_NESTING + forms.iter().map(escapes_in).max().unwrap_or(0);
        let lengths = || forms.iter().map(|form| form.text.len());
        let shortest = lengths().min().unwrap_or(0);
        let longest = lengths().max().unwrap_or(0);
        Self { prefilter: Prefilter::new(&forms, shortest), forms, max_open_escapes, shortest, longest }
    }

    pub fn forms(&self) -> &[Arc<Form>] {
        &self.forms
    }

    /// Whether `name` holds a form in any letter case.
    pub fn is_in_name(&self, name: &str) -> bool {
        if name.len() < self.shortest {
            return false;
        }
        let name = canonical(name.as_bytes());
        let is_in = |text: &[u8]| name.windows(text.len()).any(|part| part.eq_ignore_ascii_case(text));
        self.forms.iter().any(|form| is_in(&form.text))
    }

    pub fn scan(&self, bytes: &[u8]) -> Scan {
        let mut search = Search {
            matcher: self,
            bytes,
            unescaper: Unescaper::default(),
            openings: Vec::new(),
            scan: Scan::default(),
        };
        if self.forms.is_empty() {
            return search.scan;
        }
        self.prefilter.each_likely_start(bytes, &mut |start| search.compare_at(start));

        // Which starts were likely depends on more of a secret than its opening, so that must not decide
        // what is held back. Near the end, every start is tried.
        search.openings.clear();
        search.scan = Scan { found: search.scan.found, ..Scan::default() };
        let end = self.prefilter.earliest_unfinished(bytes, self.longest)..bytes.len();
        self.prefilter.each_start_in(bytes, end, &mut |start| search.compare_at(start));
        search.hold_after_openings();
        search.scan
    }
}

/// One pass of a matcher over some bytes.
struct Search<'a> {
    matcher: &'a Matcher,
    bytes: &'a [u8],
    unescaper: Unescaper,
    /// In the order of their starts.
    openings: Vec<Opening<'a>>,
    scan: Scan,
}

impl Search<'_> {
    /// Unescapes from `start` for as long as the result can become a form.
    fn compare_at(&mut self, start: usize) {
        let mut candidates = self.matcher.forms.as_slice();
        let (mut compared, mut is_wrapped) = (0, false);
        let openings_before = self.openings.len();
        self.unescaper.reset();
        for (index, byte) in self.bytes.iter().enumerate().skip(start) {
            if !self.matcher.prefilter.is_in_alphabet(*byte) || self.unescaper.idle_bytes() > MAX_SPELLING {
                return;
            }
            self.unescaper.push(*byte);
            is_wrapped |= matches!(byte, b'\r' | b'\n');
            // A line break before a form is no part of it.
            if self.unescaper.text().is_empty()
                || starts_escape(*byte) && self.unescaper.open_escapes() > self.matcher.max_open_escapes
            {
                return;
            }
            while let Some(next) = self.unescaper.settled().get(compared) {
                let from = candidates.partition_point(|form| form.text.get(compared) < Some(next));
                candidates = candidates.split_at(from).1;
                let count = candidates.partition_point(|form| form.text.get(compared) == Some(next));
                candidates = candidates.split_at(count).0;
                if candidates.is_empty() {
                    return;
                }
                compared += 1;
                if compared <= 2 * OPENING {
                    let opened = candidates.iter().filter(|form| form.opening == compared);
                    self.openings.extend(opened.map(|form| Opening { start, form }));
                }
            }
            let text = self.unescaper.text();
            let is_whole = |form: &Arc<Form>| **form.text == *text && (form.may_wrap || !is_wrapped);
            if text.len() >= self.matcher.shortest && candidates.iter().any(is_whole) {
                self.scan.found.push(start..index + 1);
                // Only a longer form can still need these bytes to be held.
                let longer: Vec<_> = self.openings.split_off(openings_before);
                let is_longer = |opening: &Opening| {
                    opening.form.text.len() > text.len() && opening.form.text.starts_with(text)
                };
                self.openings.extend(longer.into_iter().filter(is_longer));
            }
        }
        // The bytes have ended. What follows an opening that has settled is left to `hold_after_openings`.
        for form in candidates {
            if compared < form.opening.min(form.text.len()) && (form.may_wrap || !is_wrapped) {
                self.hold_from(start);
                let opening = form.text.get(..form.opening);
                self.scan.has_opening |=
                    opening.is_some_and(|opening| self.unescaper.text().starts_with(opening));
            }
        }
    }

    fn hold_from(&mut self, start: usize) {
        self.scan.unfinished = Some(self.scan.unfinished.map_or(start, |earlier| earlier.min(start)));
    }

    /// Holds the bytes after each opening whose form may not have ended. That is decided by their number and
    /// kind, and never by whether they are the right ones.
    fn hold_after_openings(&mut self) {
        let mut measured = None;
        while let Some(Opening { start, form }) = self.openings.pop() {
            if measured != Some(start) && !self.reads_to_end(start) {
                // What has ended the text after this opening ends it after the earlier ones too.
                return;
            }
            measured = Some(start);
            let is_wrapped = self.bytes.split_at(start).1.iter().any(|byte| matches!(byte, b'\r' | b'\n'));
            if self.unescaper.settled().len() < form.text.len() && (form.may_wrap || !is_wrapped) {
                self.hold_from(start);
                self.scan.has_opening = true;
            }
        }
    }

    /// Unescapes from `start`. Returns whether all the remaining bytes could be part of one form.
    fn reads_to_end(&mut self, start: usize) -> bool {
        let mut last_line_feed = None;
        self.unescaper.reset();
        for (index, byte) in self.bytes.iter().enumerate().skip(start) {
            self.unescaper.push(*byte);
            let ends_short_line = *byte == b'\n'
                && last_line_feed.replace(index).is_some_and(|earlier| index - earlier < MIN_WRAPPED_LINE);
            if ends_short_line
                || !self.matcher.prefilter.is_in_alphabet(*byte)
                || self.unescaper.idle_bytes() > MAX_SPELLING
                || self.unescaper.text().len() > self.matcher.longest + MAX_SPELLING
            {
                return false;
            }
        }
        true
    }
}
