// An allow-list for an agent that runs in CI, where nobody can be asked.
//
// Start it with `postern run --unattended --passphrase-file FILE --allow tracker -- /opt/ci/agent`.
// That is the session approval below.

@id("ci-reads-the-mirror")
permit (principal == Agent::"/opt/ci/agent", action == Action::"http", resource == Host::"mirror.example.com")
when { context.read_only && !(context has credential) };

@id("ci-comments-on-tickets")
permit (principal == Agent::"/opt/ci/agent", action == Action::"http", resource == Host::"tracker.example.com")
when { context.approval.session };

// Whatever else is permitted, this agent stays within the list.
@id("ci-stays-on-the-list")
@reason("CI may only read the package mirror and comment on tickets.")
forbid (principal == Agent::"/opt/ci/agent", action, resource)
unless { action == Action::"http" && resource == Host::"mirror.example.com" && context.read_only }
unless {
    action == Action::"http" && resource == Host::"tracker.example.com"
    && context.method == "POST" && context.path like "/tickets/*/comments"
};
