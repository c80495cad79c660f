//! Interprets what macOS returns. Nothing here calls macOS, so it is tested on every system.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;

use postern_types::{Signature, SignatureState};

use crate::Unavailable;
use crate::process::MAX_ARGUMENT_BYTES;
use crate::touch_id::Outcome;

/// The arguments in `KERN_PROCARGS2`: their count, the executable's path padded to eight bytes, the
/// arguments, and then the environment, which may hold secrets and must not be taken for more of them.
pub(crate) fn arguments(area: &[u8]) -> Option<Vec<String>> {
    let (count, strings) = area.split_first_chunk()?;
    let path_length = strings.iter().position(|byte| *byte == 0)? + 1;
    let strings = strings.get(path_length.next_multiple_of(8)..)?;
    let strings = strings.get(..MAX_ARGUMENT_BYTES).unwrap_or(strings);
    let each = strings.split(|byte| *byte == 0).take(u32::from_ne_bytes(*count) as usize);
    let mut arguments: Vec<String> = each.map(|bytes| String::from_utf8_lossy(bytes).into()).collect();
    // A program that sets its title blanks the rest.
    while arguments.pop_if(|last| last.is_empty()).is_some() {}
    Some(arguments)
}

/// One end of an `in_sockinfo`. An IPv4 address lies in the last four bytes, also on a dual-stack socket.
pub(crate) fn endpoint(version_flags: u8, address: [u8; 16], port: i32) -> (IpAddr, u16) {
    const INI_IPV4: u8 = 1;
    let [.., a, b, c, d] = address;
    let address = match version_flags & INI_IPV4 {
        0 => Ipv6Addr::from(address).to_canonical(),
        _ => Ipv4Addr::new(a, b, c, d).into(),
    };
    (address, u16::from_be(port as u16))
}

/// An address as [`endpoint`] would give it.
pub(crate) fn endpoint_of(address: SocketAddr) -> (IpAddr, u16) {
    (address.ip().to_canonical(), address.port())
}

/// The PID and its version in an audit token, if the token is that of `user`.
pub(crate) fn token_holder(token: [u32; 8], user: u32) -> Option<(u32, u32)> {
    let [_, effective_user, _, _, _, pid, _, version] = token;
    (effective_user == user).then_some((pid, version))
}

/// Calls `bind_or_connect` with a name for the Unix socket `name` in `folder` that fits the kernel's 103
/// bytes: if need be, one that leads through a link.
pub fn with_socket_path<T>(
    folder: &Path,
    name: &str,
    bind_or_connect: impl FnOnce(&Path) -> io::Result<T>,
) -> io::Result<T> {
    let direct = folder.join(name);
    if direct.as_os_str().len() <= 103 {
        return bind_or_connect(&direct);
    }
    // The link is not made in `TMPDIR`, whose path may be just as long.
    let short = tempfile::Builder::new().prefix("postern-").tempdir_in("/tmp")?;
    let link = short.path().join("home");
    std::os::unix::fs::symlink(std::path::absolute(folder)?, &link)?;
    bind_or_connect(&link.join(name))
}

/// What a signature says of itself.
#[derive(Default)]
pub(crate) struct Claims {
    /// The name in the signing certificate. An ad hoc signature has none.
    pub authority: Option<String>,
    pub team: Option<String>,
    pub identifier: Option<String>,
    pub requirement: Option<String>,
}

/// The signer for policy, and the details. `check` is the status of validating the running code against
/// "anchor apple generic". Anyone can make a certificate with any name and team, so these are kept only
/// when Apple vouches for them.
pub(crate) fn classify_signature(check: i32, claims: Claims) -> (Option<String>, Signature) {
    const UNSIGNED: i32 = -67062;
    const REQUIREMENT_FAILED: i32 = -67050;
    let Claims { authority, team, identifier, requirement } = claims;
    let state = match (check, &authority) {
        (0, Some(_)) => {
            return (authority, Signature { state: SignatureState::Valid, team, identifier, requirement });
        }
        (UNSIGNED, _) => SignatureState::Unsigned,
        (REQUIREMENT_FAILED, None) => SignatureState::AdHoc,
        (REQUIREMENT_FAILED, Some(_)) => SignatureState::Untrusted,
        _ => SignatureState::Invalid,
    };
    (None, Signature { state, team: None, identifier: None, requirement: None })
}

/// What an `LAError` code means.
pub(crate) fn touch_id_error(code: isize) -> Outcome {
    let unavailable = |why: &str| Outcome::Unavailable(Unavailable(why.into()));
    match code {
        -1 => Outcome::Failed("the fingerprint was not recognised".into()),
        -2 => Outcome::Cancelled,
        -3 => Outcome::Fallback,
        -4 | -9 => Outcome::Failed("the Touch ID dialog was closed before it was answered".into()),
        -5 => unavailable("Touch ID needs an account that has a password"),
        -6 | -12 | -13 => unavailable("no Touch ID sensor is connected, or the lid is closed"),
        -7 => unavailable("no fingerprint is enrolled; add one in System Settings"),
        -8 => unavailable("Touch ID is locked out; lock the screen, and unlock it with your password"),
        -1004 => unavailable("this process cannot show a dialog; start it from the desktop"),
        code => Outcome::Failed(format!("Touch ID failed with error {code}")),
    }
}

/// One of the machine's graphical logins.
#[derive(Clone, Copy)]
pub(crate) struct Login {
    pub user: Option<u32>,
    pub is_on_console: bool,
    pub is_locked: bool,
}

/// Whether the screen of `user` is locked, or has been switched to somebody else. None without a login.
pub(crate) fn is_away(logins: &[Login], user: u32) -> Option<bool> {
    let own = logins.iter().find(|login| login.user == Some(user))?;
    Some(own.is_locked || !own.is_on_console)
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::{UnixListener, UnixStream};

    use super::*;

    #[test]
    fn arguments_stop_before_the_environment() {
        let read = |count: u32, strings: &[u8]| arguments(&[&count.to_ne_bytes(), strings].concat());
        assert_eq!(read(2, b"/bin/zsh\0\0\0\0\0\0\0\0zsh\0-l\0KEY=secret\0").unwrap(), ["zsh", "-l"]);
        assert_eq!(read(2, b"/bin/sh\0\0x\0KEY=secret\0").unwrap(), ["", "x"]);
        assert_eq!(read(3, b"/node\0\0\0claude\0\0\0\0\0\0KEY=secret\0").unwrap(), ["claude"]);
        assert_eq!(
            read(1, &[&b"/bin/sh\0"[..], &[b'x'; 9000]].concat()).unwrap()[0].len(),
            MAX_ARGUMENT_BYTES
        );
        assert_eq!((read(1, b"/bin/cut-short"), arguments(b"\x01")), (None, None));
    }

    #[test]
    fn an_endpoint_is_the_same_on_a_dual_stack_socket() {
        let (port, expected) = (i32::from(8080_u16.to_be()), |text: &str| endpoint_of(text.parse().unwrap()));
        let (plain, mapped) =
            (Ipv4Addr::LOCALHOST.to_ipv6_compatible(), Ipv4Addr::LOCALHOST.to_ipv6_mapped());
        for (flags, address) in [(1, plain), (3, plain), (2, mapped)] {
            assert_eq!(endpoint(flags, address.octets(), port), expected("127.0.0.1:8080"));
        }
        assert_eq!(endpoint(2, Ipv6Addr::LOCALHOST.octets(), port), expected("[::1]:8080"));
        assert_ne!(endpoint(2, plain.octets(), port), expected("127.0.0.1:8080"));
    }

    #[test]
    fn a_token_counts_by_its_effective_user() {
        let token = [501, 502, 20, 501, 20, 4242, 100_008, 77];
        assert_eq!((token_holder(token, 502), token_holder(token, 501)), (Some((4242, 77)), None));
    }

    #[test]
    fn a_socket_in_a_deep_folder_is_reached_through_a_link_that_does_not_stay() {
        let top = tempfile::tempdir().unwrap();
        let folder = top.path().join("deep".repeat(40));
        let connect =
            || with_socket_path(&folder, "s", |path| UnixStream::connect(path).map(|_| path.to_owned()));
        assert_eq!(connect().unwrap_err().kind(), io::ErrorKind::NotFound);
        std::fs::create_dir(&folder).unwrap();
        let _listener = with_socket_path(&folder, "s", |path| UnixListener::bind(path)).unwrap();
        assert!(!connect().unwrap().exists() && folder.join("s").exists());
    }

    #[test]
    fn only_a_valid_signature_that_chains_to_apple_has_a_signer() {
        let judge = |check, authority: Option<&str>| {
            let claims =
                Claims { authority: authority.map(Into::into), team: Some("T1".into()), ..Claims::default() };
            let (signer, signature) = classify_signature(check, claims);
            (signer, signature.state, signature.team)
        };
        let name = Some("Developer ID Application: Acme (T1)");
        assert_eq!(judge(0, name), (name.map(Into::into), SignatureState::Valid, Some("T1".into())));
        for (check, authority, state) in [
            (-67050, name, SignatureState::Untrusted),
            (-67050, None, SignatureState::AdHoc),
            (-67062, None, SignatureState::Unsigned),
            (-67061, name, SignatureState::Invalid),
            (0, None, SignatureState::Invalid),
        ] {
            assert_eq!(judge(check, authority), (None, state, None));
        }
    }

    #[test]
    fn no_error_passes_for_a_fingerprint_and_only_the_button_for_a_cancel() {
        for code in -1100..10 {
            assert_ne!(touch_id_error(code), Outcome::Fingerprint);
            assert_eq!(touch_id_error(code) == Outcome::Cancelled, code == -2);
        }
        assert_eq!(touch_id_error(-3), Outcome::Fallback);
        assert!(matches!(touch_id_error(-7), Outcome::Unavailable(_)));
    }

    #[test]
    fn a_user_is_away_behind_a_lock_or_another_user() {
        let here = Login { user: Some(501), is_on_console: true, is_locked: false };
        let switched = [Login { user: Some(502), ..here }, Login { is_on_console: false, ..here }];
        assert_eq!((is_away(&[here], 501), is_away(&[here], 502)), (Some(false), None));
        assert_eq!(is_away(&[Login { is_locked: true, ..here }], 501), Some(true));
        assert_eq!(is_away(&switched, 501), Some(true));
    }
}
