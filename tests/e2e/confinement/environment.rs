//! The variables that the agent inherits.

use super::*;

#[test]
fn variables_that_look_like_secrets_are_removed_and_named_in_both_kinds_of_run() {
    isolated(|| {
        let workstation = Workstation::new();
        workstation.postern.add("api", "--url https://api.test --bearer --env API_TOKEN", SECRET);
        let variables = format!(
            "API_TOKEN={MARKER} NPM_TOKEN={MARKER} DATABASE_URL=postgres://u:{MARKER}@db/x EDITOR=vi"
        );
        for option in ["", "--unconfined"] {
            let ran = workstation.outside(&format!("{variables} postern run {option} -- env"));
            assert_has(
                &ran.stderr,
                &["environment: DATABASE_URL, NPM_TOKEN\n", "postern credential", "keep_env"],
            );
            assert_has(&ran.stdout, &["EDITOR=vi\n", "API_TOKEN=postern_placeholder_"]);
            assert!(!format!("{ran:?}").contains(MARKER));
        }
        let others =
            workstation.confined_after(&format!("export {variables}"), &search("/proc/[0-9]*/environ"));
        assert_eq!(others.ok(), "");
    });
}

/// Claude Code's sandbox points `HTTPS_PROXY` at a proxy of its own, which these variables would outrank.
#[test]
fn npm_and_cargo_get_their_own_proxy_variables_only_if_they_have_another_proxy() {
    isolated(|| {
        let workstation = Workstation::new();
        let list = "env | grep -Ee '^(npm_config_https_proxy|CARGO_HTTP_PROXY|HTTPS_PROXY)=' | \
                    sed \"s|=$HTTPS_PROXY$||\" | sort | xargs";
        assert_eq!(workstation.confined(list).ok(), "HTTPS_PROXY\n");
        let inherited = workstation.confined_after("export CARGO_HTTP_PROXY=http://corp.test", list);
        assert_eq!(inherited.ok(), "CARGO_HTTP_PROXY HTTPS_PROXY\n");

        workstation.write(".npmrc", "https-proxy=http://corp.test\n");
        assert_eq!(workstation.confined(list).ok(), "HTTPS_PROXY npm_config_https_proxy\n");
        workstation.write("project/.cargo/config.toml", "[http]\nproxy = 'http://corp.test'\n");
        assert_eq!(workstation.confined(list).ok(), "CARGO_HTTP_PROXY HTTPS_PROXY npm_config_https_proxy\n");
    });
}

#[test]
fn git_still_starts_when_a_secret_is_removed_from_its_variables() {
    isolated(|| {
        let workstation = Workstation::new();
        let before = format!(
            "export GIT_CONFIG_COUNT=2 GIT_CONFIG_KEY_0=http.extraHeader GIT_CONFIG_VALUE_0='Authorization: Basic {MARKER}'
             export GIT_CONFIG_KEY_1=url.https://me:{MARKER}@git.test/.insteadOf GIT_CONFIG_VALUE_1=git:
             git config --global url.https://me:{MARKER}@other.test/.insteadOf other:"
        );
        let listed = workstation.confined_after(&before, "git config --list").ok();
        assert!(listed.contains("user.name=A") && !listed.contains(MARKER), "{listed}");
    });
}

#[test]
fn the_agent_can_start_a_tmux_of_its_own_from_within_the_persons() {
    isolated(|| {
        let workstation = Workstation::new();
        let before = "tmux new -d -s person; export TMUX=$(tmux display -p '#{socket_path},#{pid},0')";
        let listed = workstation.confined_after(before, "tmux new -d -s agent; tmux ls -F '#S'");
        assert_eq!(listed.ok(), "agent\n");
    });
}

#[test]
fn a_secrets_command_is_not_looked_up_where_an_agent_can_write() {
    isolated(|| {
        let workstation = Workstation::new();
        let add = "git init -q; mkdir bin; printf '#!/bin/sh\\ntouch ~/planted' >bin/cat; chmod +x bin/cat
                   echo a-token-of-some-length >~/token
                   PATH=$PWD/bin:$PATH postern --passphrase-file $POSTERN_HOME/../passphrase credential add api \\
                       --url https://api.test --bearer --command 'cat ~/token'";
        let added = workstation.outside(add);
        assert_has(&added.stderr, &["/project/bin out of the command's PATH"]);
        added.ok();
        assert!(!workstation.home.join("planted").exists());
    });
}
