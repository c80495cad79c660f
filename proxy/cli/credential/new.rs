//! From the options of `credential add` to a credential.

use std::path::PathBuf;

use postern_daemon::CommandError;
use postern_daemon::ssh::keys;
use postern_types::file;
use postern_vault::presets::{self, Preset};
use postern_vault::{Access, Credential, Endpoint, HostKey, Oauth, Place, Source, SshAccess};

use super::args::{MintingArguments, NewCredential, PlaceArguments};
use super::secret::read_certificate;

fn preset(name: &str) -> Result<&'static Preset, CommandError> {
    presets::named(name).ok_or_else(|| {
        let names: Vec<_> = presets::all().map(|(name, _)| name).collect();
        CommandError::failed(format!(
            "say where the secret goes, with --url or --ssh; or name a preset: {}",
            names.join(", ")
        ))
    })
}

pub fn from_arguments(new: &NewCredential) -> Result<Credential, CommandError> {
    let label = new.label.clone();
    let mut credential = if let Some(proxy) = new.proxy.clone() {
        Credential::new(label, Access::Proxy { proxy, user: new.place.basic.clone().unwrap_or_default() })
    } else if let Some(account) = new.ssh.clone() {
        let host_keys =
            if new.host_key.is_empty() { known_host_keys(&account) } else { parse_host_keys(&new.host_key)? };
        Credential::new(
            label,
            Access::Ssh(SshAccess { certificate: read_certificate(&new.secret)?, host_keys, ..account }),
        )
    } else if let Some(place) = place(&new.place) {
        Credential::for_urls(label, &new.url, &place)?
    } else {
        let implied = new.minting.github_app.as_ref().map_or(new.label.as_str(), |_| "github");
        preset(new.preset.as_deref().unwrap_or(implied))?.credential(label)?
    };
    if let Access::Http { source: from, .. } = &mut credential.access {
        *from = source(&new.minting)?;
    }
    credential.use_variables(&new.env);
    credential.per_call = new.approval == "call";
    credential.safe_to_repeat |= new.safe_to_repeat;
    Ok(credential)
}

fn place(arguments: &PlaceArguments) -> Option<Place> {
    let PlaceArguments { bearer, header, basic, query, aws } = arguments;
    (bearer.then_some(Place::Bearer).or(aws.then_some(Place::Aws)))
        .or(header.clone().map(|name| Place::Header { name }))
        .or(basic.clone().map(|user| Place::Basic { user }))
        .or(query.clone().map(|name| Place::Query { name }))
}

fn source(arguments: &MintingArguments) -> Result<Source, CommandError> {
    let MintingArguments {
        oauth,
        token_url,
        client_id,
        secret_in_form,
        token_field,
        github_app,
        installation,
    } = arguments;
    Ok(match (oauth, github_app.clone().zip(*installation), token_url) {
        (Some(grant), _, Some(url)) => Source::Oauth(Oauth {
            endpoint: Endpoint::new(url)?,
            refreshes: grant == "refresh-token",
            client_id: client_id.clone().unwrap_or_default(),
            secret_in_form: *secret_in_form,
            fields: token_field.clone(),
        }),
        (_, Some((app_id, installation)), url) => {
            let usual = format!("https://api.github.com/app/installations/{installation}/access_tokens");
            Source::GithubApp { app_id, endpoint: Endpoint::new(url.as_ref().unwrap_or(&usual))? }
        }
        (_, _, Some(_)) => return Err(CommandError::failed("--token-url goes with --oauth or --github-app")),
        _ => Source::Vault,
    })
}

pub fn parse_host_keys(texts: &[String]) -> Result<Vec<HostKey>, CommandError> {
    let lines = texts.iter().flat_map(|text| text.trim().split('\n')).filter(|line| !line.starts_with('#'));
    lines.map(keys::parse_host_key).collect()
}

/// Read once, while a person is present, and then sealed: an agent can edit these files.
fn known_host_keys(account: &SshAccess) -> Vec<HostKey> {
    let own = std::env::home_dir().map(|home| home.join(".ssh/known_hosts"));
    let files = own.into_iter().chain([PathBuf::from("/etc/ssh/ssh_known_hosts")]);
    let text: Vec<_> = files.filter_map(|path| file::read_text(&path, 16 << 20).ok()).collect();
    keys::known_host_keys(&text.join("\n"), &account.host, account.port)
}
