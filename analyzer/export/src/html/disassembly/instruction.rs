//! One instruction of any architecture.

/// What a decoder gives.
#[derive(Debug, PartialEq, Eq)]
pub struct Instruction {
    pub address: u64,
    pub text: String,
    /// Where it jumps to or calls, if that is fixed.
    pub target: Option<u64>,
}
