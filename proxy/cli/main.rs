//! The `postern` command: arguments and output. Every decision is the gateway's.
#![forbid(unsafe_code)]

mod approvals;
mod args;
mod audit;
mod ca;
mod console;
mod credential;
mod demo;
mod doctor;
mod gateway;
mod link;
mod manual;
mod output;
mod policy;
mod presence;
mod program;
mod run;
mod service;
mod ssh;
mod stop;
mod vault_age;

use std::alloc::System;
use std::process::ExitCode;

use args::{Cli, Command};
use clap::Parser;
use link::Link;
use postern_gateway::config::Home;
use postern_gateway::{Failure, FailureKind};
use presence::Presence;
use zeroizing_alloc::ZeroAlloc;

/// Secrets pass through the buffers of TLS, HTTP and JSON libraries, which do not wipe them. With this,
/// a lock leaves none behind in freed memory.
#[global_allocator]
static ALLOCATOR: ZeroAlloc<System> = ZeroAlloc(System);

fn main() -> ExitCode {
    let cli = Cli::parse();
    // As early as possible. What goes on to hold a secret checks the result.
    if !cli.command.is_agent() {
        let _ = postern_os::forbid_tracing();
    }
    if matches!(cli.command, Command::Serve { .. }) {
        postern_os::forget_resolver_variables();
        postern_os::limit_free_memory();
    }
    let outcome = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .map_err(Failure::unable)
        .and_then(|runtime| runtime.block_on(perform(cli)));
    outcome.unwrap_or_else(|failure| {
        output::note(&failure.message);
        ExitCode::from(if failure.kind == FailureKind::Refused { 1 } else { 2 })
    })
}

async fn perform(Cli { command, json, passphrase_file }: Cli) -> Result<ExitCode, Failure> {
    let mut link = Link::new(Home::find()?, Presence::new(passphrase_file));
    let done = match command {
        Command::Run(arguments) => return run::run(link, arguments).await,
        Command::Init => gateway::init(&mut link),
        Command::Serve { listen } => gateway::serve(&link.home, listen).await,
        Command::Status => gateway::status(&mut link, json).await,
        Command::Unlock { accept_rollback } => gateway::unlock(&mut link, accept_rollback).await,
        Command::Lock => gateway::lock(&mut link).await,
        Command::Stop => stop::stop(&link.home).await,
        Command::Apply => gateway::apply(&mut link).await,
        Command::Passphrase { new_passphrase_file } => {
            credential::change_passphrase(&mut link, new_passphrase_file.as_deref()).await
        }
        Command::Env => run::print_environment(&mut link, json).await,
        Command::Credential(command) => credential::perform(&mut link, command, json).await,
        Command::Approvals => approvals::show(&mut link, json).await,
        Command::Approve { id, once, always } => approvals::approve(&mut link, id, once, always).await,
        Command::Deny { id, never } => approvals::deny(&mut link, id, never).await,
        Command::Console { print_url } => console::open(&mut link, print_url).await,
        Command::Sessions => approvals::sessions(&mut link, json).await,
        Command::Revoke { session_id } => approvals::revoke(&mut link, session_id).await,
        Command::SshProxy { host, port, alias } => ssh::proxy(&link.home, host, port, alias).await,
        Command::SshClient { program, arguments } => ssh::client(&link.home, &program, arguments),
        Command::SshConfig => ssh::print_config(&link.home),
        Command::Policy(command) => policy::perform(&mut link, command, json).await,
        Command::Audit(command) => audit::perform(&mut link, command, json).await,
        Command::Service(command) => service::perform(&mut link, command, json).await,
        Command::Ca(command) => ca::perform(&mut link, command).await,
        Command::Doctor { as_agent: false } => doctor::examine(&mut link, json).await,
        Command::Doctor { as_agent: true } => doctor::probe(),
        Command::Completions { shell } => manual::print_completions(shell),
        Command::Man => manual::print_page(),
        Command::Demo { as_agent: None } => demo::show().await,
        Command::Demo { as_agent: Some(origin) } => demo::act_as_agent(&origin).await,
    };
    link.close().await;
    done.map(|()| ExitCode::SUCCESS)
}
