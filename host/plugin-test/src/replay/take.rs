//! A cassette, read one call at a time.

use std::collections::VecDeque;
use std::io::Read;

use anyhow::{Result, bail};
use bytes::Bytes;
use hiprofiler_seam::{Call, Frame, FromWorker, Reply, Request, Violation};

use crate::cassette::Reader;
use crate::transcript::Record;

/// One recorded call, with all that crossed the seam until it returned.
pub struct Take {
    pub call: Call,
    pub bulk: Bytes,
    pub exchanges: VecDeque<Exchange>,
    pub records: VecDeque<Record>,
    /// Unset if the recorded call was broken off, so that the cassette ends with it.
    pub returned: bool,
    pub failure: Option<String>,
}

pub struct Exchange {
    pub request: Request,
    pub answer: Result<Reply, Violation>,
}

impl Take {
    pub fn read(cassette: &mut Reader<impl Read>) -> Result<Option<Self>> {
        let Some((frame, bulk)) = cassette.frame()? else { return Ok(None) };
        let Frame::Call(call) = frame else { bail!("a call is missing: record it again") };
        let (exchanges, records) = Default::default();
        let mut take = Self { call, bulk, exchanges, records, returned: false, failure: None };
        let mut asked = None;
        while let Some((frame, bulk)) = cassette.frame()? {
            match (frame, asked.take()) {
                (Frame::FromWorker(FromWorker::Done(done)), None) => {
                    (take.returned, take.failure) = (true, done.failure);
                    break;
                }
                (Frame::FromWorker(FromWorker::Request(request)), None) => asked = Some(request),
                (Frame::FromWorker(FromWorker::Write(write)), None) => {
                    take.records.push_back(Record { write, data: bulk });
                }
                (Frame::FromWorker(_), None) => {}
                (Frame::Reply(message), Some(request)) => {
                    take.exchanges.push_back(Exchange { request, answer: Ok(Reply { message, bulk: bulk.into() }) });
                }
                (Frame::Violation(rule), Some(request)) => {
                    take.exchanges.push_back(Exchange { request, answer: Err(rule) });
                }
                _ => bail!("a frame is out of place: record it again"),
            }
        }
        Ok(Some(take))
    }
}
