//! A snapshot on its way between members, or to an operator's backup: sent in chunks, and spooled to a file.

use std::io::Write;
use std::path::Path;
use std::pin::pin;

use bytes::{Bytes, BytesMut};
use futures_util::{Stream, StreamExt, stream};
use zabra_host::fs::{Access, File, TemporaryPath};
use zabra_host::task::blocking;
use zabra_store::snapshot;

use crate::Failure;
use crate::raft::snapshot::Image;

/// The longest piece of a snapshot in one message.
const CHUNK_BYTES: usize = 256 << 10;

/// An image as the bytes of a snapshot. If encoding fails the stream ends early, which its reader notices.
pub(crate) fn chunks(image: Image) -> impl Stream<Item = Bytes> + Send {
    let frames = snapshot::encode(&image.head, image.pages).map_while(Result::ok).fuse();
    stream::unfold((frames, BytesMut::new()), async |(mut frames, mut unsent)| {
        // Encoding runs off the async threads.
        let encoding = blocking(move || {
            while unsent.len() < CHUNK_BYTES
                && let Some(frame) = frames.next()
            {
                unsent.extend_from_slice(&frame);
            }
            let chunk = unsent.split_to(unsent.len().min(CHUNK_BYTES)).freeze();
            (!chunk.is_empty()).then_some((chunk, (frames, unsent)))
        });
        encoding.await.ok()?
    })
}

/// Saves a snapshot in `directory`, and checks all of it before any is used.
pub(crate) async fn receive(directory: &Path, chunks: impl Stream<Item = Bytes>) -> Result<Image, Failure> {
    let spool = TemporaryPath::inside(directory);
    let mut file = File::open(&spool, Access::Replace).map_err(Failure::internal)?;
    let mut chunks = pin!(chunks);
    while let Some(chunk) = chunks.next().await {
        let written = blocking(move || file.write_all(&chunk).map(|()| file)).await;
        file = written.map_err(Failure::internal)?.map_err(Failure::internal)?;
    }
    let opened = blocking(move || snapshot::verify(&spool).and_then(|_| snapshot::open(&spool))).await;
    let (head, pages) = opened.map_err(Failure::internal)??;
    Ok(Image { head, pages })
}
