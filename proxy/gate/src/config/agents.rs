//! The default of the `agents` setting.

/// This must never list an editor or a shell, because all that those start would share one set of grants.
pub(crate) const SHIPPED_AGENTS: [&str; 16] = [
    "aider",
    "amp",
    "claude",
    "codex",
    "copilot",
    "crush",
    "cursor-agent",
    "gemini",
    "goose",
    "opencode",
    "qwen",
    "*/claude/versions/*",
    "*/@anthropic-ai/claude-code/*",
    "*/@google/gemini-cli/*",
    "*/@openai/codex/*",
    "*/cursor-agent/versions/*",
];
