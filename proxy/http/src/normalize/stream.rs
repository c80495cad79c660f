//! A stream whose incoming bytes pass through a mender. Unlike a framed reader, it has no buffer while idle.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub(crate) trait Normalizer: Default + Unpin {
    /// Takes from the start of `input`, and gives what stands for that. None while more is needed.
    fn normalize(&mut self, input: &mut BytesMut) -> io::Result<Option<Bytes>>;

    /// Whether all that is still to come passes as it is.
    fn is_done(&self) -> bool {
        false
    }
}

pub(crate) struct NormalizedStream<S, M> {
    stream: S,
    normalizer: M,
    input: BytesMut,
    output: Bytes,
}

impl<S, M: Normalizer> NormalizedStream<S, M> {
    pub fn new(stream: S) -> Self {
        Self { stream, normalizer: M::default(), input: BytesMut::new(), output: Bytes::new() }
    }
}

impl<S: AsyncRead + Unpin, M: Normalizer> AsyncRead for NormalizedStream<S, M> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, normalizer, input, output } = self.get_mut();
        while output.is_empty() {
            if let Some(mended) = normalizer.normalize(input)? {
                *output = mended;
                continue;
            }
            let (is_drained, before) = (input.is_empty(), buffer.filled().len());
            // The reader's buffer is borrowed for the read.
            let read = Pin::new(&mut *stream).poll_read(context, buffer);
            if is_drained && read.is_pending() {
                (*input, *output) = Default::default();
            }
            ready!(read)?;
            if buffer.filled().len() == before || is_drained && normalizer.is_done() {
                return Poll::Ready(Ok(()));
            }
            input.extend_from_slice(buffer.filled().split_at(before).1);
            buffer.set_filled(before);
        }
        let length = output.len().min(buffer.remaining());
        buffer.put_slice(output.as_ref().split_at(length).0);
        output.advance(length);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin, M: Normalizer> AsyncWrite for NormalizedStream<S, M> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, pieces)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
