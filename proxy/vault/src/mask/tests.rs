use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::*;
use crate::{Credential, Place};

const SECRET: &str = "sk-9f/Zq+7 x=Lm&0Tt";

fn masker() -> Masker {
    Masker::of([SECRET])
}

fn in_pieces<'a>(mut masker: Masker, pieces: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut out = Vec::new();
    for piece in pieces {
        out.extend_from_slice(&masker.push(piece));
    }
    [out, masker.finish()].concat()
}

fn visible(bytes: &[u8]) -> Vec<u8> {
    bytes.iter().copied().filter(|byte| !is_masked(*byte)).collect()
}

/// Checks every encoding of `secret` that `test_cases.py` writes: whole, cut at random, and byte by byte
/// if it is short.
fn check_real_encoders(secret: &str) {
    let script = include_str!("test_cases.py");
    let output = Command::new("python3").args(["-c", script, secret]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let cases = String::from_utf8(output.stdout).unwrap();
    assert!(cases.lines().count() > 400);
    let (masker, mut rng) = (Masker::of([secret]), fastrand::Rng::with_seed(2));
    for (name, encoded) in cases.lines().map(|line| line.split_once('\t').unwrap()) {
        let (before, encoded) = ("!".repeat(rng.usize(..1400)), hex::decode(encoded).unwrap());
        let text = [before.as_bytes(), &encoded, &[b'!'; 40]].concat();
        let whole = in_pieces(masker.clone(), [&text[..]]);
        assert!(whole.starts_with(before.as_bytes()) && whole.ends_with(&[b'!'; 40]), "{name}");
        assert_eq!(whole.len(), text.len(), "{name}");

        // At the edges of base64 are characters that depend on the neighbours too, and then the padding.
        let left = visible(&whole[before.len()..before.len() + encoded.len()]);
        let allowed = if name.contains("base64") { 8 } else { 0 };
        assert!(unescape::canonical(&left).len() <= allowed, "{name}: {}", left.escape_ascii());

        let (start, end) = text.split_at(before.len() + rng.usize(..encoded.len()));
        let mut cuts = vec![vec![start, end]];
        // Each byte makes the masker read its held bytes again, which is slow for a long encoding.
        if encoded.len() <= 100 {
            cuts.push([before.as_bytes()].into_iter().chain(text[before.len()..].chunks(1)).collect());
        }
        for pieces in cuts {
            let cut = in_pieces(masker.clone(), pieces);
            // Less than a prefix is passed on at once when a piece ends with a line break.
            let allowed = if encoded.contains(&b'\n') { PREFIX_LENGTH - 1 } else { 0 };
            let differences = cut.iter().zip(&whole).filter(|(a, b)| a != b).count();
            assert!(cut.len() == whole.len() && differences <= allowed, "{name}: {}", cut.escape_ascii());
        }
    }
}

#[test]
fn a_token_is_masked_as_real_encoders_write_it() {
    check_real_encoders("wJalrXUtnFEMI/K7+MDENG=bPxRfiCYu");
}

#[test]
fn a_password_that_looks_like_escapes_is_masked_as_real_encoders_write_it() {
    check_real_encoders(r#"/a b%41&lt;"c'\d\\e%zz&x<?>~_.;#u"#);
}

#[test]
fn a_password_that_is_not_ascii_is_masked_as_real_encoders_write_it() {
    check_real_encoders("pässwörd+€/密😀-end");
}

#[test]
fn a_short_password_is_masked_as_real_encoders_write_it() {
    check_real_encoders("hunter/2+");
}

#[test]
fn a_secret_is_masked_wherever_the_stream_is_cut() {
    for encoding in [SECRET, "sk-9f%252FZq%252B7%2520x%253DLm%25260Tt", r"sk-9f\\\/Zq&#43;7 x=Lm\\u00260Tt"] {
        let text = format!("sk-9 s{encoding}{encoding}, then\\n{encoding} sk-");
        for cut in 0..text.len() {
            let (start, end) = text.as_bytes().split_at(cut);
            let masked = String::from_utf8(in_pieces(masker(), [start, end])).unwrap();
            assert_eq!(masked, text.replace(encoding, &"*".repeat(encoding.len())));
        }
    }
}

#[test]
fn any_secret_is_masked_as_it_is_between_any_neighbours() {
    let mut rng = fastrand::Rng::with_seed(6);
    let mut text = |length| -> String {
        (0..length).map(|_| char::from(rng.choice(*br"%\&#;+ ux0245Cnltamp").unwrap())).collect()
    };
    for round in 0..1000 {
        let secret = format!("{}Q{}", text(round % 7), text(3 + round % 23));
        let secret = secret.trim();
        let whole = format!("{}{secret}{}!", text(round % 9), text(5));
        for size in [1 + round % 20, whole.len()] {
            let masked = in_pieces(Masker::of([secret]), whole.as_bytes().chunks(size));
            assert!(!masked.contains(&b'Q'), "{secret} in {whole}");
        }
    }
}

#[test]
fn bytes_without_a_secret_are_unchanged() {
    let mut rng = fastrand::Rng::with_seed(7);
    let parts =
        ["sk-9", "f/Z", "c2st", "736b2d39", "%", "%2", "\\", "\\u00", "&#", "&amp;", "\n", "\0", " ", "x"];
    let text: String = (0..5000).map(|_| rng.choice(parts).unwrap()).collect();
    for size in [1, 7, 100, text.len()] {
        assert!(in_pieces(masker(), text.as_bytes().chunks(size)) == text.as_bytes());
    }
}

#[test]
fn events_pass_at_once_and_a_chance_ending_after_a_pause() {
    let mut masker = masker();
    for event in ["data: sk-9f\n\n", "data: c2stOW\n\n", "abc\n", "sk-9\n", "100%\r\n", "{\"a\":\"sk-9f\"}"] {
        assert_eq!(masker.push(event.as_bytes()), event.as_bytes());
    }
    assert_eq!(*masker.push(b"a task"), *b"a ta");
    assert_eq!(masker.release(), b"sk");
    let rest = [masker.push(&SECRET.as_bytes()[2..]).into_owned(), masker.release()].concat();
    assert_eq!(rest, vec![MASK; SECRET.len() - 2]);
}

#[test]
fn what_is_held_back_does_not_tell_a_right_guess_from_a_wrong_one() {
    for guess in ["sk-9f", "sk-9g", "sk-9f/Z", "sk-9f/A", "sk%2D9f%2F", "sk%2D9g%2F", "c2stOW\n", "c2stAA\n"]
    {
        let mut masker = masker();
        assert!(masker.push(guess.as_bytes()).is_empty() && masker.release().is_empty(), "{guess}");
    }
}

#[test]
fn a_host_is_masked_for_its_own_secrets_and_an_open_stream_learns_of_new_ones() {
    let urls = ["https://a.test:8443/v1".to_owned()];
    let place = Place::Basic { user: "me".into() };
    let credential = Credential::for_urls("a".parse().unwrap(), &urls, &place).unwrap();
    let known = Arc::new(KnownSecrets::default());
    known.remember(&credential, SecretKind::Stored, vec![SECRET.to_owned().into()]);
    assert!(Masker::for_host(&known, &"b.test".parse().unwrap()).is_none());

    let mut masker = Masker::for_host(&known, &"a.test".parse().unwrap()).unwrap();
    for number in 100..200 {
        known.remember(&credential, SecretKind::Obtained, vec![format!("token-{number}").into()]);
    }
    let basic = BASE64_STANDARD.encode(format!("me:{SECRET}"));
    let text = format!("{basic},token-150,token-199,token-100\n");
    assert_eq!(visible(&masker.push(text.as_bytes())), b",,,token-100");
}
