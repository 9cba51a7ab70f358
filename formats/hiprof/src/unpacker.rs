//! Checks and decompresses blocks. Nothing here trusts them.

use zstd::stream::raw::{DParameter, Decoder, InBuffer, Operation, OutBuffer};

use crate::{BLOCK_HEADER_SIZE, Block, CHAINS, Kind, WINDOW_BITS};

/// Why a block cannot be used.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Fault {
    #[error("the file ends inside a block")]
    Cut,
    #[error("a block's checksum is wrong")]
    Checksum,
    #[error("a block needs an earlier one that is damaged or missing")]
    Orphan,
    #[error("a block does not unpack to its stated size")]
    Malformed,
}

/// Unpacks the blocks of one file, each chain's in their order.
#[derive(Default)]
pub struct Unpacker {
    /// Each with the place that it expects next.
    chains: Vec<Option<(Decoder<'static>, u16)>>,
    raw: Vec<u8>,
}

impl Unpacker {
    /// The body of the block that `bytes` begin with, and whose header this is.
    pub fn unpack(&mut self, block: &Block, bytes: &[u8]) -> Result<&[u8], Fault> {
        self.chains.resize_with(CHAINS, || None);
        let chain = self.chains.get_mut(usize::from(block.chain)).ok_or(Fault::Malformed)?;
        let earlier = chain.take();
        let packed = &bytes.get(..block.size()).ok_or(Fault::Cut)?[BLOCK_HEADER_SIZE..][..block.packed_size as usize];
        if crc32fast::hash(packed) != block.checksum {
            return Err(Fault::Checksum);
        } else if matches!(block.kind, Kind::End | Kind::Unknown) {
            packed.clone_into(&mut self.raw);
            return Ok(&self.raw);
        }
        let mut decoder = match earlier {
            Some((decoder, place)) if place == block.place => decoder,
            _ if block.place != 0 => return Err(Fault::Orphan),
            Some((mut decoder, _)) => decoder.reinit().map(|()| decoder).map_err(|_| Fault::Malformed)?,
            None => Decoder::new().map_err(|_| Fault::Malformed)?,
        };
        if block.place == 0 {
            decoder.set_parameter(DParameter::WindowLogMax(WINDOW_BITS)).map_err(|_| Fault::Malformed)?;
        }
        // One byte more, which shows a body that is too long.
        self.raw.resize(block.raw_size as usize + 1, 0);
        let (mut input, mut output) = (InBuffer::around(packed), OutBuffer::around(&mut self.raw[..]));
        let mut before = None;
        while before.replace((input.pos(), output.pos())) != Some((input.pos(), output.pos())) {
            decoder.run(&mut input, &mut output).map_err(|_| Fault::Malformed)?;
        }
        if input.pos() != packed.len() || output.pos() != block.raw_size as usize {
            return Err(Fault::Malformed);
        }
        *chain = block.place.checked_add(1).map(|next| (decoder, next));
        Ok(&self.raw[..block.raw_size as usize])
    }
}
