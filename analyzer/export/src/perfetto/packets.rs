//! The file, which is a series of packets.

use std::io::{self, Write};

use prost::Message;

use super::proto::packet::Data;
use super::proto::{Packet, SequenceFlags, Trace};

pub struct Packets<'a> {
    out: &'a mut dyn Write,
    buffer: Vec<u8>,
    sequence: i64,
}

impl<'a> Packets<'a> {
    pub fn new(out: &'a mut dyn Write) -> Self {
        // Sequence 1 is that of Perfetto's own service.
        Self { out, buffer: Vec::new(), sequence: 1 }
    }

    /// Later packets know nothing of what earlier ones interned.
    pub fn begin_sequence(&mut self, first: Packet) -> io::Result<()> {
        self.sequence += 1;
        self.packet(Packet { sequence_flags: Some(SequenceFlags::StateCleared.into()), ..first })
    }

    pub fn packet(&mut self, packet: Packet) -> io::Result<()> {
        self.buffer.clear();
        Trace { packet: Packet { trusted_packet_sequence_id: self.sequence, ..packet } }.encode(&mut self.buffer)?;
        self.out.write_all(&self.buffer)
    }

    pub fn untimed(&mut self, data: Data) -> io::Result<()> {
        self.packet(Packet { data: Some(data), ..Packet::default() })
    }

    pub fn at(&mut self, ts: i64, data: Data) -> io::Result<()> {
        self.packet(Packet { timestamp: Some(ts), data: Some(data), ..Packet::default() })
    }
}
