//! Remembers what MCP servers have said about their tools, by watching their answers to `tools/list`.

use std::num::NonZeroUsize;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::{ACCEPT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue};
use lru::LruCache;
use parking_lot::Mutex;
use postern_inspect::mcp_tools::{ToolListReader, ToolRisks};
use postern_policy::{Action, Content};
use postern_types::{Origin, RequestPath};

use crate::filter::Frames;
use crate::request::RequestHead;

const MAX_ORIGINS: NonZeroUsize = NonZeroUsize::MIN.saturating_add(255);
const MAX_PATHS_PER_ORIGIN: usize = 64;

/// What is known of the MCP servers at one origin. They share their tools' risks, so that no other spelling of a
/// path escapes those.
#[derive(Clone, Default)]
pub(crate) struct McpOrigin {
    /// The paths at which a server has listed its tools.
    pub paths: Vec<RequestPath>,
    pub tool_risks: ToolRisks,
}

/// The MCP servers that have listed their tools since the gateway started.
pub(crate) struct McpServers(Mutex<LruCache<Origin, Arc<McpOrigin>>>);

impl McpServers {
    pub fn new() -> Self {
        Self(Mutex::new(LruCache::new(MAX_ORIGINS)))
    }

    pub fn at(&self, origin: &Origin) -> Option<Arc<McpOrigin>> {
        self.0.lock().get(origin).cloned()
    }

    fn learn(&self, origin: &Origin, path: &RequestPath, tool_risks: ToolRisks) {
        tracing::debug!(%origin, "an MCP server has listed its tools");
        let mut origins = self.0.lock();
        let known = Arc::make_mut(origins.get_or_insert_mut(origin.clone(), Arc::default));
        known.tool_risks.extend(tool_risks);
        if known.paths.len() < MAX_PATHS_PER_ORIGIN && !known.paths.contains(path) {
            known.paths.push(path.clone());
        }
    }
}

pub(crate) fn asks_for_tools(interpretations: &[Action]) -> bool {
    let mut contents = interpretations.iter().filter_map(Action::content);
    contents.any(|content| matches!(content, Content::Mcp(Some(message)) if message.method == "tools/list"))
}

/// Watches the response to one request for a list of tools.
pub(crate) struct ToolListWatcher {
    servers: Arc<McpServers>,
    origin: Origin,
    path: RequestPath,
}

impl ToolListWatcher {
    /// Also has the request ask for a response that is not compressed, so that it can be read.
    pub fn new(servers: Arc<McpServers>, head: &mut RequestHead) -> Self {
        head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        Self { servers, origin: head.origin.clone(), path: head.path.clone() }
    }

    /// Passes the body on unchanged. A list is remembered before the client can have seen all of it.
    pub fn watch(self, response_headers: &HeaderMap, frames: Frames) -> Frames {
        let media_type =
            response_headers.get(CONTENT_TYPE).map(|value| value.as_bytes().to_ascii_lowercase());
        let reader =
            ToolListReader::new(media_type.is_some_and(|name| name.starts_with(b"text/event-stream")));
        let watching =
            stream::try_unfold((self, reader, frames), async |(watcher, mut reader, mut frames)| {
                let frame = frames.try_next().await?;
                let lists = match frame.as_ref().and_then(|frame| frame.data_ref()) {
                    Some(data) => reader.push(data),
                    None => Vec::from_iter(reader.finish()),
                };
                for tool_risks in lists {
                    watcher.servers.learn(&watcher.origin, &watcher.path, tool_risks);
                }
                Ok(frame.map(|frame| (frame, (watcher, reader, frames))))
            });
        watching.boxed()
    }
}
