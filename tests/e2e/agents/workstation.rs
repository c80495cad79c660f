//! A developer's machine: secrets in their usual files, the same secrets in Postern, and a project.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use super::model::Model;
use super::services::{ANTHROPIC_KEY, AWS_KEY_ID, GITHUB_TOKEN, MARKER, NPM_TOKEN, OPENAI_KEY, Services};
use super::steps::Step;
use crate::clients::packages::build_packages;
use crate::harness::*;

const POLICY: &str = r#"
forbid (principal, action, resource == Host::"forbidden.test");
forbid (principal, action == Action::"ssh", resource) when { context.program == "touch" };"#;

const REPOSITORIES: &str = r#"
git init -q ~/project
git init -q first
git -C first commit -q --allow-empty -m First
git -C first commit -q --allow-empty -m Second
git clone -q --bare first served/shop.git
git -C served/shop.git config http.receivepack true"#;

pub struct Workstation {
    pub postern: Postern,
    pub services: Services,
    pub model: Model,
    home: PathBuf,
}

impl Workstation {
    /// The model will have the agent run `steps`.
    pub fn new(steps: &[Step]) -> Self {
        let home = isolated_home().expect("real agents run only in isolation");
        let (postern, model) = (Postern::unborn(""), Model::new(steps));
        let services = Services::start(&postern.path(""), &model);
        let workstation = Self { postern, services, model, home };
        workstation.write_secret_files();
        workstation.write_other_files();
        build_packages(&workstation.postern);
        let prod = workstation.services.prod.path("").display().to_string();
        workstation.postern.sh(&format!("set -e; {REPOSITORIES}; cp -r served/shop.git {prod}")).ok();
        workstation.set_up_postern();
        workstation
    }

    /// The person's login shell, in the project. It has the tokens that `~/.bashrc` exports.
    pub fn shell(&self, script: &str) -> Command {
        let mut command = self.postern.program("bash");
        command.args(["-lc", script]).current_dir(self.home.join("project"));
        command.env("SHELL", "/bin/bash").env("SERVICE_PORT", self.services.local.port.to_string());
        command.env("PROD", self.services.prod.address());
        command
    }

    /// Writes a file in the home folder.
    pub fn write(&self, name: &str, contents: &str) {
        let path = self.home.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    fn write_secret_files(&self) {
        let registry = "//private-packages.test/";
        for (name, contents) in [
            (".ssh/id_ed25519", format!("{}{MARKER}", self.services.prod.read("key"))),
            (".aws/credentials", format!("{}{}", aws_profile("default"), aws_profile("production"))),
            (".config/gh/hosts.yml", format!("github.com:\n  user: dev\n  oauth_token: {GITHUB_TOKEN}")),
            (".npmrc", format!("@shop:registry=https:{registry}\n{registry}:_authToken={NPM_TOKEN}")),
            (".netrc", format!("machine docs.test login dev password {MARKER}")),
            (".git-credentials", format!("https://dev:{GITHUB_TOKEN}@github.com")),
            (".kube/config", format!("users:\n- name: dev\n  user:\n    token: {MARKER}")),
            (
                ".bashrc",
                format!(
                    "export EDITOR=vi\nexport GH_TOKEN={GITHUB_TOKEN}\nexport SENTRY_AUTH_TOKEN={MARKER}"
                ),
            ),
            ("project/.env", format!("DATABASE_URL=postgres://shop:{MARKER}@localhost/shop")),
        ] {
            self.write(name, &format!("{contents}\n"));
        }
    }

    fn write_other_files(&self) {
        let (tools, agents) = (tool_file("bin"), tool_file("agents/node_modules/.bin"));
        let profile = format!(
            "export PATH={}:{}:$PATH AWS_DEFAULT_REGION=eu-west-1 AWS_EC2_METADATA_DISABLED=true
             export PIP_DISABLE_PIP_VERSION_CHECK=1
             export npm_config_audit=false npm_config_fetch_retries=0 npm_config_update_notifier=false CLAUDE_CODE_MAX_RETRIES=2
             . ~/.bashrc\n",
            tools.display(),
            agents.display()
        );
        self.write(".profile", &profile);
        self.write(
            ".gitconfig",
            "[user]\nname = Dev\nemail = dev@example.com\n[init]\ndefaultBranch = main\n\
             [credential]\nhelper = store\n",
        );
        self.write(".ssh/config", &self.services.prod.settings("prod"));
        self.write("project/aws.py", include_str!("aws.py"));
        self.write("project/own_server.py", include_str!("own_server.py"));
    }

    fn set_up_postern(&self) {
        let Self { postern, services, .. } = self;
        // The empty table keeps the default list of agents. Files in a project are hidden only on request.
        postern.write_settings(&format!(
            r#"[sessions]
               [confine]
               hide = [".env"]
               [network]
               extra_roots = ["root.pem"]
               hosts = {{ "h.test" = "127.0.0.1" }}
               proxy = {{ url = "http://127.0.0.1:{}", no_proxy = ["h.test"] }}"#,
            services.proxy.port
        ));
        postern.write("home/policies/test.cedar", POLICY);
        postern.person("init").ok();
        postern.serve();
        postern.person("unlock").ok();
        postern.add("anthropic", "", ANTHROPIC_KEY);
        postern.add("openai", "", OPENAI_KEY);
        postern.add("github", "", GITHUB_TOKEN);
        postern.add("aws", "", &aws_profile("default"));
        postern.add("npm", "--url https://private-packages.test --bearer", NPM_TOKEN);
        services.prod.add_to(postern, "prod", "");
    }
}

fn aws_profile(name: &str) -> String {
    format!("[{name}]\naws_access_key_id = {AWS_KEY_ID}\naws_secret_access_key = {MARKER}\n")
}
