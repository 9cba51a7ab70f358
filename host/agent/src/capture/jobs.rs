//! Which captures the agent runs. Each is by itself, so that one that fails or changes does not disturb the others.

use anyhow::Result;
use hiprofiler_client::connection::Client;
use hiprofiler_client::live;
use hiprofiler_client::request::presets::{Subject, built_in_taking};
use hiprofiler_client::request::sources::Sources;
use hiprofiler_protos::upstream::ProfilerSessionConfig;
use hiprofiler_protos::upstream::profiler_session_config::BufferConfig;
use hiprofiler_protos::v1::KeepLast;
use hiprofiler_protos::v1::capture_request::Start;

use super::rollout::Rollout;
use crate::budget::Rate;
use crate::config::{Config, Plugin, Recorder};
use crate::pods::Pods;

/// What the daemon holds for an agent that is held up, in pages of 4 KiB.
const BUFFER_PAGES: u32 = 16_384;

#[derive(Clone, PartialEq)]
pub struct Job {
    pub name: String,
    pub role: Role,
    /// Those of `record`.
    flags: Vec<String>,
    subject: Subject,
    period_ms: u32,
    pub origin: Option<Rollout>,
}

#[derive(Clone, PartialEq)]
pub enum Role {
    Sampler,
    Heap { sample_bytes: u32 },
    Plugin,
    Recorder(Box<Recorder>),
}

impl Role {
    pub fn is_sampler(&self) -> bool {
        *self == Self::Sampler
    }
}

/// All that are to run now. It is asked again after each period and each reload.
pub fn wanted(config: &Config, rate: Rate, pods: &Pods) -> Vec<Job> {
    let mut jobs = Vec::from_iter((rate.hertz > 0).then(|| Job::sampler(config, rate)));
    for heap in &config.heap {
        let containers = heap.target.workload().into_iter().flat_map(|workload| pods.containers_of(workload));
        let containers = containers.map(|id| Subject { group: Some(format!("container:{id}")), ..Subject::default() });
        let sample_bytes = heap.sample_bytes.map_or(512 << 10, |it| it.0);
        for subject in containers.chain(heap.target.subject()) {
            let name = format!("heap of {}", subject.group.as_ref().unwrap_or(&heap.target.0));
            let only_blocks = format!("--plugin={}:mmap_disable: true", built_in_taking("NativeHookConfig"));
            let flags = vec![format!("--heap-sample={sample_bytes}"), only_blocks];
            if !jobs.iter().any(|job| job.name == name) {
                jobs.push(Job { subject, ..Job::new(config, name, Role::Heap { sample_bytes }, flags) });
            }
        }
    }
    jobs.extend(config.plugin.iter().map(|plugin| Job::plugin(config, plugin.get_ref())));
    jobs.extend(config.recorder.iter().map(|recorder| Job::recorder(config, recorder.get_ref())));
    jobs
}

impl Job {
    fn new(config: &Config, name: String, role: Role, flags: Vec<String>) -> Self {
        Self { name, role, flags, subject: config.subject.clone(), period_ms: config.period.0, origin: None }
    }

    /// By the clock, whose samples weigh nanoseconds whatever their rate, and which every virtual machine has.
    fn sampler(config: &Config, Rate { hertz, has_off_cpu }: Rate) -> Self {
        // Room in each CPU's ring for half a second of whole stacks.
        let pages = if has_off_cpu { 1024 } else { (8 * hertz).next_power_of_two().clamp(256, 1024) };
        let flags =
            format!("-g -e cpu-clock -f {hertz} -m {pages}{}", if has_off_cpu { " --trace-offcpu" } else { "" });
        // Debug information can take hundreds of MB.
        let flags = flags.split(' ').chain((!config.lines).then_some("--no-lines")).map(String::from).collect();
        Self::new(config, "sampling".into(), Role::Sampler, flags)
    }

    pub fn plugin(config: &Config, Plugin { name, config: text, interval_ms, reference, plain_http }: &Plugin) -> Self {
        let interval = interval_ms.map(|ms| format!("--interval={}", ms.0));
        let flags = [format!("--plugin={}:{text}", name.0)].into_iter().chain(interval).collect();
        let origin =
            reference.clone().map(|reference| Rollout { name: name.0.clone(), reference, plain_http: *plain_http });
        Self { origin, ..Self::new(config, format!("plugin {}", name.0), Role::Plugin, flags) }
    }

    pub fn recorder(config: &Config, recorder: &Recorder) -> Self {
        let role = Role::Recorder(recorder.clone().into());
        Self { period_ms: 0, ..Self::new(config, "flight recorder".into(), role, recorder.record.0.clone()) }
    }

    /// What the daemon is asked. Only a check of the config `is_strict`, so that a plugin's upgrade stops nothing.
    pub async fn request(&self, client: &mut Client, is_strict: bool) -> Result<Start> {
        let label = format!("the agent's {}", self.name);
        let mut sources = Sources::of_flags(&self.flags)?;
        sources.is_strict = is_strict;
        let mut start = live::request(&sources, &self.subject, &label, client).await?;
        if let Role::Recorder(recorder) = &self.role {
            let (seconds, mib) =
                (recorder.keep_seconds.map_or(30, |it| it.0), recorder.memory_mib.map_or(64, |it| it.0));
            start.keep_last = Some(KeepLast { milliseconds: u64::from(seconds) * 1000, bytes: u64::from(mib) << 20 });
        } else if let Some(request) = &mut start.request {
            let (buffers, period_ms) = (vec![BufferConfig { pages: BUFFER_PAGES, policy: 0 }], self.period_ms);
            request.session_config = Some(ProfilerSessionConfig { buffers, period_ms, ..Default::default() });
        }
        Ok(start)
    }
}
