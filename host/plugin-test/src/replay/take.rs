//! A cassette, read one call at a time.

use std::collections::VecDeque;
use std::io::Read;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use hiprofiler_sandbox::Violation;
use hiprofiler_seam::call::Call;
use hiprofiler_seam::reply::Reply;
use hiprofiler_seam::request::Request;
use hiprofiler_seam::{from_worker, to_worker};

use crate::cassette::{Frame, Reader};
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
    pub answer: Result<Option<Reply>, Violation>,
    pub bulk: Bytes,
}

impl Take {
    pub fn read(cassette: &mut Reader<impl Read>) -> Result<Option<Self>> {
        let Some((frame, bulk)) = cassette.frame()? else { return Ok(None) };
        let call = frame.call().context("a call is missing or from a later hiprofiler: record it again")?;
        let (exchanges, records) = Default::default();
        let mut take = Self { call, bulk, exchanges, records, returned: false, failure: None };
        let mut asked = None;
        while let Some((frame, bulk)) = cassette.frame()? {
            match (frame, asked.take()) {
                (Frame::FromWorker(from_worker::Message::Done(done)), None) => {
                    (take.returned, take.failure) = (true, done.failure);
                    break;
                }
                (Frame::FromWorker(from_worker::Message::Request(request)), None) => asked = request.request,
                (Frame::FromWorker(from_worker::Message::Write(write)), None) => {
                    take.records.push_back(Record { write, data: bulk });
                }
                (Frame::FromWorker(_), None) => {}
                (Frame::ToWorker(to_worker::Message::Reply(reply)), Some(request)) => {
                    take.exchanges.push_back(Exchange { request, answer: Ok(reply.reply), bulk });
                }
                (Frame::ToWorker(to_worker::Message::Violation(rule)), Some(request)) => {
                    take.exchanges.push_back(Exchange { request, answer: Err(Violation(rule)), bulk });
                }
                _ => bail!("a frame is out of place, or for a probe of a later hiprofiler: record it again"),
            }
        }
        Ok(Some(take))
    }
}
