//! A run in which a cassette makes the calls and gives the answers.

mod difference;
mod player;
mod scramble;
mod take;

use std::io::Read;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use hiprofiler_daemon::{Home, Settings, trial};
use hiprofiler_manifest::Package;
use hiprofiler_protos::v1::PluginReceipt;
use hiprofiler_protos::v1::plugin_receipt::State;
use hiprofiler_sandbox::{Failure, Worker};
use hiprofiler_seam::{Call, Load};
use hiprofiler_text::for_terminal;

use self::player::Player;
use self::take::Take;
use crate::cassette::Reader;
use crate::transcript::{Scribe, Transcript};

/// Emulated code generation is slow.
const FOREIGN_PATIENCE: Duration = Duration::from_secs(30 * 60);

/// How to replay a cassette.
#[derive(Debug)]
pub struct Replay {
    /// Whether records that differ from the cassette's are accepted, as they are meant to while a plugin changes.
    pub ignore_records: bool,
    /// For an unwinder, the seed of random bytes to put in its target's memory. It then only has to survive.
    pub scramble: Option<u64>,
    /// Runs the plugin in place of our own worker: one for another architecture, under an emulator.
    pub foreign_worker: Option<Command>,
}

impl Replay {
    /// Runs the plugin in `file`. The inner result is the verdict on the plugin.
    pub fn run(self, file: &[u8], home: &Home, to: Transcript<'_>, cassette: impl Read) -> Result<Result<()>> {
        const UNUSABLE: &str = "the cassette cannot be used";
        let package = Package::read(file)?;
        let name = &package.manifest.name;
        let (header, mut cassette) = Reader::new(cassette).context(UNUSABLE)?;
        ensure!(
            header.plugin == *name,
            "the cassette is of {}, and this plugin is {name}",
            for_terminal(&header.plugin)
        );
        if header.digest != package.digest {
            writeln!(to.messages, "note: the cassette was recorded with another build of {name}")?;
        }

        let (mut worker, load, machine_code) = start_worker(self.foreign_worker, file, &package, home)?;
        if let Some(seed) = self.scramble {
            let takes = std::iter::from_fn(|| Take::read(&mut cassette).transpose())
                .collect::<Result<Vec<_>>>()
                .context(UNUSABLE)?;
            return scramble::run(&mut worker, (load, &machine_code), &takes, seed, to.messages);
        }
        let mut player = Player::new(Scribe::new(&package, to)?);
        let mut receipt = PluginReceipt { plugin: name.clone(), ..PluginReceipt::default() };
        while let Some(take) = Take::read(&mut cassette).context(UNUSABLE)? {
            let outcome = match take.call {
                // The limits are those of this file and this machine.
                Call::Load(_) => {
                    player.play(&mut worker, Take { call: Call::Load(load), bulk: machine_code.clone(), ..take })
                }
                _ => player.play(&mut worker, take),
            };
            player.output_error.take().map_or(Ok(()), Err)?;
            if let Err(Failure { message, backtrace }) = outcome {
                receipt.set_state(State::Failed);
                (receipt.failure, receipt.backtrace) = (message, backtrace);
                break;
            }
        }
        ensure!(player.calls > 0, "the cassette holds no call: the plugin could not be loaded when it was recorded");

        (receipt.cpu_ns, receipt.peak_memory_bytes) = (worker.cpu_time().as_nanos() as u64, worker.peak_memory_bytes());
        receipt.losses = player.losses;
        let verdict = player.scribe.finish(receipt);
        Ok(verdict.and(match player.first_difference.filter(|_| !self.ignore_records) {
            Some(first) => Err(anyhow!(
                "the records differ from the cassette's, first {}. If that is meant, pass --ignore-records or record again",
                for_terminal(&first)
            )),
            None => Ok(()),
        }))
    }
}

fn start_worker(
    foreign: Option<Command>,
    file: &[u8],
    package: &Package,
    home: &Home,
) -> Result<(Worker, Load, Bytes)> {
    let limits = Settings::read(home)?.limits;
    let load = limits.load(&package.manifest.capabilities);
    let Some(command) = foreign else {
        let machine_code = trial::machine_code(file.to_vec(), home)?;
        return Ok((limits.spawn_worker(&package.manifest.name, &load)?, load, machine_code.into()));
    };
    let mut worker = Worker::start(command, FOREIGN_PATIENCE)?;
    let machine_code = worker.make_machine_code(file)?;
    Ok((worker, load, machine_code.into()))
}
