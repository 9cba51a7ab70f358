//! A plugin for tests, which behaves or misbehaves as its config says.

mod tricks;

use hiprofiler_sdk::prost::Message;
use hiprofiler_sdk::{Output, Plugin, Result, Wake, export_plugin, files, info, recorder};

use messages::puppet::{Callback, Config, Record};

hiprofiler_sdk::include_messages!();

struct Puppet {
    config: Config,
    written: u64,
    begins_segment: bool,
}

impl Puppet {
    fn act_in(&self, callback: Callback) -> Result<()> {
        if self.config.r#in() == callback { tricks::perform(self.config.trick()) } else { Ok(()) }
    }
}

impl Plugin for Puppet {
    type Config = Config;
    type Report = Record;

    fn start(config: Config) -> Result<Self> {
        info!("the puppet is on stage");
        Output::named("side").write_preamble(&Record { tag: "preamble".into(), ..Record::default() }.encode_to_vec());
        let puppet = Self { config, written: 0, begins_segment: true };
        puppet.act_in(Callback::Start).map(|()| puppet)
    }

    fn report(&mut self, _why: Wake) -> Result<Option<Record>> {
        self.act_in(Callback::Report)?;
        if self.config.records != 0 && self.written == self.config.records {
            return Ok(None);
        }
        self.written += 1;
        if self.config.snapshot_at.contains(&self.written) {
            recorder::request_snapshot(&format!("record {}", self.written))?;
        }
        let read = match self.config.read.as_str() {
            "" => String::new(),
            "target" => match hiprofiler_sdk::host::get_target() {
                Ok(Some(it)) => format!("{:?} {:?} {:?} {}", it.pids, it.tids, it.name, it.is_launched),
                Ok(None) => "the whole system".into(),
                Err(error) => format!("{:?}", error.kind).replace("ErrorKind::", ""),
            },
            path => files::read(path).map_or_else(|error| format!("{:?}", error.kind), |_| "ok".into()),
        };
        Ok(Some(Record {
            tag: self.config.tag.clone(),
            sequence: self.written,
            begins_segment: std::mem::take(&mut self.begins_segment),
            read,
            padding: if self.config.noisy {
                noise(self.config.padding, hiprofiler_sdk::host::now().boot)
            } else {
                vec![0; self.config.padding as usize]
            },
        }))
    }

    fn checkpoint(&mut self) -> Result<()> {
        self.begins_segment = true;
        self.act_in(Callback::Checkpoint)
    }

    fn stop(self) -> Result<()> {
        self.act_in(Callback::Stop)
    }
}

export_plugin!(Puppet);

fn noise(size: u32, seed: u64) -> Vec<u8> {
    let states =
        std::iter::successors(Some(seed), |state| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1)));
    states.take(size as usize).map(|state| (state >> 56) as u8).collect()
}
