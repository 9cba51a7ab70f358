//! Saves what a flight recorder holds.

use std::path::Path;

use anyhow::{Result, ensure};
use hiprofiler_protos::v1::SnapshotRequest;
use hiprofiler_protos::v1::file_piece::Piece;
use hiprofiler_text::for_terminal;
use hiprofiler_writer::{Naming, TraceWriter};

use crate::connection::Client;
use crate::messages::{self, refusal};

/// Writes a snapshot of a session, and says where it is.
pub async fn snapshot(mut client: Client, session_id: u32, path: &Path) -> Result<()> {
    let mut writer = TraceWriter::create(crate::output::destination(path)?, Naming::SingleAtEnd)?;
    let mut pieces = client.api.snapshot(SnapshotRequest { session_id }).await.map_err(refusal)?.into_inner();
    let mut is_whole = false;
    while let Some(piece) = pieces.message().await.map_err(refusal)? {
        is_whole = matches!(piece.piece, Some(Piece::End(_)));
        piece.piece.map(|piece| writer.write(&piece)).transpose()?;
    }
    ensure!(is_whole, "the daemon ended the snapshot early");
    let warnings = writer.receipt().map(|receipt| receipt.warnings.clone()).unwrap_or_default();
    warnings.iter().chain(&writer.take_failures()).for_each(|warning| messages::warning(&for_terminal(warning)));
    crate::capture::conclude(&mut writer)
}
