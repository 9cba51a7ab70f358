//! The agent's life: its start, each period's end, reloads, and its own end.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hiprofiler_access::clock::{boot_ns, now_ns};
use hiprofiler_client::messages::{self, refusal};
use hiprofiler_export::labelled::{Labelled, Labels, label};
use hiprofiler_protos::v1::CheckConfigRequest;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

use crate::budget::{Governor, Meter, Rate};
use crate::capture::jobs::{self, Job, Role};
use crate::capture::{Capture, Daemon, State};
use crate::config::Config;
use crate::delivery::{Delivery, Route};
use crate::metrics::{Registry, own};
use crate::network::{Network, Page, Question};
use crate::origins::{Origin, Origins};
use crate::periods::Periods;
use crate::pods::{self, Pods};
use crate::{Task, Trouble};

/// How long after its end a period waits for its last samples and for their lines.
const GRACE_NS: u64 = 3_000_000_000;
/// How long the last profiles may take to leave. The rest stay in the spool.
const LAST_PATIENCE: Duration = Duration::from_secs(10);
const SERIES_LIFE: Duration = Duration::from_secs(600);
/// However often it is scraped, the page is made at most this often.
const PAGE_PAUSE: Duration = Duration::from_millis(50);

/// What the tasks share. They run on one thread, and none keeps a borrow while it waits.
pub struct Shared {
    pub daemon: Daemon,
    pub network: Network,
    pub periods: RefCell<Periods>,
    pub origins: RefCell<Origins>,
    pub pods: RefCell<Pods>,
    pub metrics: RefCell<Registry>,
    pub unsampled_since_ns: Cell<Option<u64>>,
    captures: RefCell<Vec<(Rc<Capture>, Task)>>,
    deliveries: RefCell<Vec<(Rc<Delivery>, Task)>>,
    listening: Cell<Option<SocketAddr>>,
    has_started: Cell<bool>,
}

struct Agent {
    shared: Rc<Shared>,
    config: Config,
    labels: Labels,
    governor: Governor,
    meter: Meter,
    metered_ns: u64,
    /// One, or two while the older waits for its last samples.
    open_periods: u64,
    closed_periods: u64,
    pod_watch: Option<Task>,
    server: Option<Task>,
}

/// Runs until a signal ends it, or until what `end` makes once it has started is ready. `load` is asked again on SIGHUP.
pub async fn run<End: Future<Output = ()>>(load: impl Fn() -> Result<Config>, end: impl FnOnce() -> End) -> Result<()> {
    let [interrupt, terminate, hang_up] =
        [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()].map(signal);
    let (mut interrupt, mut terminate, mut hang_up) = (interrupt?, terminate?, hang_up?);
    let mut signalled = async || tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} };
    let mut agent = Agent::new();
    tokio::select! {
        started = agent.start(load()?) => started?,
        () = signalled() => return Ok(()),
    }
    let mut end = std::pin::pin!(end());
    let is_signalled = loop {
        tokio::select! {
            () = sleep(agent.time_to_next_step()) => agent.step().await,
            _ = hang_up.recv() => agent.reload(load()).await,
            () = signalled() => break true,
            () = &mut end => break false,
        }
    };
    let undelivered = agent.finish().await;
    // For a service that is stopped, that is what the spool is for.
    undelivered.iter().filter(|_| is_signalled).for_each(|text| messages::warning(text));
    ensure!(is_signalled || undelivered.is_empty(), "{}", undelivered.join("\n"));
    Ok(())
}

impl Agent {
    fn new() -> Self {
        let (daemon, origins, pods, metrics, unsampled_since_ns, captures, deliveries, listening, has_started) =
            Default::default();
        let (network, periods) = (Network::new(), Periods::new(1, 0).into());
        let shared = Shared {
            daemon,
            network,
            periods,
            origins,
            pods,
            metrics,
            unsampled_since_ns,
            captures,
            deliveries,
            listening,
            has_started,
        };
        let (config, labels, meter, metered_ns, open_periods, closed_periods, pod_watch, server) = Default::default();
        let governor = Governor::new(Rate { hertz: 0, has_off_cpu: false });
        Self {
            shared: shared.into(),
            config,
            labels,
            governor,
            meter,
            metered_ns,
            open_periods,
            closed_periods,
            pod_watch,
            server,
        }
    }

    async fn start(&mut self, config: Config) -> Result<()> {
        self.shared.daemon.is_shared.set(config.shared_daemon);
        let mut trouble = Trouble::default();
        while config.shared_daemon
            && let Err(error) = self.shared.daemon.client().await
        {
            sleep(trouble.note(format!("waiting for the daemon: {error:#}")).min(Duration::from_secs(2))).await;
        }
        self.configure(config).await?;
        *self.shared.periods.borrow_mut() = Periods::new(u64::from(self.config.period.0) * 1_000_000, boot_ns());
        self.reconcile().await;
        let captures = Vec::from_iter(self.shared.captures.borrow().iter().map(|(capture, _)| capture.clone()));
        // A service whose heap is wanted may start later, and a plugin may need what is not there yet.
        for capture in captures {
            let state = capture.state.subscribe().wait_for(|state| *state != State::Starting).await?.clone();
            if let (State::Failed(why), Role::Sampler) = (state, &capture.job.role) {
                bail!("cannot sample: {why}");
            }
        }
        self.meter.read(self.roots());
        self.metered_ns = boot_ns();
        self.set_open_periods(1);
        self.shared.has_started.set(true);
        if self.shared.captures.borrow().is_empty() && self.config.heap.is_empty() {
            messages::warning("there is nothing to collect: set a frequency, or add a [[heap]] or a [[plugin]]");
        }
        let destinations = Vec::from_iter(Route::all(&self.config).iter().map(|it| format!(", for {}", it.address())));
        let (Rate { hertz, .. }, seconds) = (self.governor.rate, f64::from(self.config.period.0) / 1000.0);
        messages::note(&format!("Profiling at {hertz} Hz, in periods of {seconds} s{}", destinations.concat()));
        Ok(())
    }

    async fn reload(&mut self, config: Result<Config>) {
        let reloaded = async { self.configure(config?).await }.await;
        let outcome = if reloaded.is_ok() { "applied" } else { "refused" };
        self.shared.metrics.borrow_mut().add(&own::RELOADS, &[("outcome", outcome)], 1.0);
        if let Err(error) = reloaded {
            return messages::warning(&format!("the config stays as it was: {error:#}"));
        }
        self.shared.periods.borrow_mut().length_ns = u64::from(self.config.period.0) * 1_000_000;
        self.set_open_periods(self.open_periods);
        self.reconcile().await;
        messages::note("Reloaded the config");
    }

    /// Changes nothing unless all of it can be used.
    async fn configure(&mut self, config: Config) -> Result<()> {
        let shared = &self.shared;
        let (routes, mut deliveries) = (Route::all(&config), Vec::new());
        for route in &routes {
            route.check(&shared.network).await.with_context(|| config.place_of(&format!("[{}]", route.kind())))?;
            if !shared.deliveries.borrow().iter().any(|(known, _)| known.kind() == route.kind()) {
                deliveries.push(Rc::new(Delivery::open(route.clone(), &config)?));
            }
        }
        // One that has a reference may be yet to arrive, and must not keep the machine from being profiled.
        let plugins = config.plugin.iter().filter(|it| it.get_ref().reference.is_none());
        let plugins = plugins.map(|it| (Job::plugin(&config, it.get_ref()), it.span()));
        for (job, span) in
            plugins.chain(config.recorder.iter().map(|it| (Job::recorder(&config, it.get_ref()), it.span())))
        {
            let mut client = shared.daemon.client().await?;
            let request = job.request(&mut client, true).await.with_context(|| config.place(span.clone()))?.request;
            let checked = client.api.check_config(CheckConfigRequest { request }).await.map_err(refusal);
            let missing =
                checked.map(|it| it.into_inner().warnings.into_iter().find(|it| it.starts_with("not available")));
            missing
                .and_then(|it| it.map_or(Ok(()), |it| Err(anyhow::anyhow!(it))))
                .with_context(|| config.place(span))?;
        }
        if config.metrics.is_some() || self.server.is_some() {
            let listen = shared.network.ask(Question::Listen(config.metrics.as_ref().map(|it| it.listen))).await;
            let address: Option<SocketAddr> = listen.with_context(|| config.place_of("[metrics]"))?;
            if shared.listening.replace(address) != address
                && let Some(address) = address
            {
                messages::note(&format!("Metrics are at http://{address}/metrics"));
            }
            self.server.get_or_insert_with(|| Task::spawn(serve(shared.clone())));
        }

        let (mut all, mut metrics) = (shared.deliveries.borrow_mut(), shared.metrics.borrow_mut());
        all.extend(deliveries.into_iter().map(|it| (it.clone(), Task::spawn(it.run(shared.clone())))));
        all.retain(|(delivery, _)| {
            let route = routes.iter().find(|route| route.kind() == delivery.kind());
            route.inspect(|&route| delivery.configure(route.clone(), &config)).is_some() || {
                delivery.spool.borrow_mut().set_open(0);
                metrics.forget("destination", delivery.kind());
                false
            }
        });
        metrics.most_series = config.metrics.as_ref().and_then(|it| it.max_series).map_or(2000, |it| it.0 as usize);
        metrics.thresholds = config.recorder.iter().flat_map(|it| it.get_ref().threshold.clone()).collect();
        shared.origins.borrow_mut().keeps_command_lines = config.command_lines;
        if config.kubernetes != self.config.kubernetes {
            self.pod_watch = config.kubernetes.clone().map(|it| Task::spawn(pods::watch(shared.clone(), it)));
        }
        let wanted = Rate { hertz: config.frequency.0, has_off_cpu: config.off_cpu };
        if wanted != self.governor.wanted || config.cpu_budget_percent != self.config.cpu_budget_percent {
            self.governor = Governor::new(wanted);
        }
        (self.labels, self.config) = (config.fixed_labels(), config);
        Ok(())
    }

    /// Ends the captures that are no longer wanted, and then starts the new ones, so that no time is sampled twice.
    async fn reconcile(&mut self) {
        let mut wanted = jobs::wanted(&self.config, self.governor.rate, &self.shared.pods.borrow());
        let unwanted =
            Vec::from_iter(self.shared.captures.borrow_mut().extract_if(.., |it| !wanted.contains(&it.0.job)));
        unwanted.iter().for_each(|(capture, _)| capture.stop());
        for (capture, _task) in unwanted {
            capture.ended(&self.shared).await;
            self.shared.metrics.borrow_mut().forget("capture", &capture.job.name);
        }
        let (mut captures, mut metrics) = (self.shared.captures.borrow_mut(), self.shared.metrics.borrow_mut());
        wanted.retain(|job| !captures.iter().any(|(capture, _)| capture.job == *job));
        captures.extend(wanted.into_iter().map(|job| Capture::start(job, &self.shared)));
        metrics.set(&own::RATE, &[], self.governor.rate.hertz.into());
        metrics.set(&own::OFF_CPU, &[], u8::from(self.governor.rate.has_off_cpu).into());
    }

    fn time_to_next_step(&self) -> Duration {
        let periods = self.shared.periods.borrow();
        let grace_ns = if self.open_periods > 1 { GRACE_NS.min(periods.length_ns * 3 / 4) } else { 0 };
        Duration::from_nanos((periods.current.to_ns + grace_ns).saturating_sub(boot_ns()))
    }

    async fn step(&mut self) {
        if self.open_periods == 1 {
            return self.set_open_periods(2);
        }
        self.close_period();
        hiprofiler_access::allocator::return_freed_memory();
        self.govern();
        self.reconcile().await;
        let (mut metrics, length) =
            (self.shared.metrics.borrow_mut(), Duration::from_millis(self.config.period.0.into()));
        let slowest =
            self.config.plugin.iter().filter_map(|it| it.get_ref().interval_ms).map(|ms| ms.0).max().unwrap_or(0);
        metrics.expire(SERIES_LIFE.max(3 * length).max(3 * Duration::from_millis(slowest.into())));
        self.shared.deliveries.borrow().iter().for_each(|(delivery, _)| delivery.report(&mut metrics));
        if let (2, Some(app)) = (self.closed_periods, &self.config.subject.app)
            && self.governor.rate.hertz > 0
            && !metrics.has(own::SERVICE_CPU.name)
        {
            messages::warning(&format!("nothing has been sampled so far: no process named {app} has used the CPU"));
        }
        self.shared.pods.borrow_mut().forget_deleted_before(2 * length + Duration::from_secs(60));
        for threshold in metrics.thresholds.iter().filter(|it| self.closed_periods == 4 && !metrics.has(&it.metric)) {
            messages::warning(&format!(
                "a threshold is on {}, and there has been no such metric so far",
                threshold.metric
            ));
        }
    }

    fn set_open_periods(&mut self, count: u64) {
        self.open_periods = count;
        self.shared.deliveries.borrow().iter().for_each(|(delivery, _)| delivery.spool.borrow_mut().set_open(count));
    }

    fn close_period(&mut self) {
        let (shared, mut periods) = (&self.shared, self.shared.periods.borrow_mut());
        shared.captures.borrow().iter().for_each(|(capture, _)| capture.feed.borrow_mut().settle(&mut periods));
        let (period, pods, mut metrics) = (periods.close(boot_ns()), shared.pods.borrow(), shared.metrics.borrow_mut());
        let label = |origin: &Origin| {
            origin.labels().into_iter().chain(pods.labels(origin)).chain(self.labels.clone()).collect()
        };
        let start_ns =
            now_ns(rustix::time::ClockId::Realtime).cast_signed() - (boot_ns() - period.from_ns).cast_signed();
        period.labelled(start_ns, label, |labelled| {
            shared
                .deliveries
                .borrow()
                .iter()
                .for_each(|(delivery, _)| delivery.push(labelled, &self.labels[label::HOST]));
            count_services(labelled, &mut metrics);
        });
        let mut origins = shared.origins.borrow_mut();
        origins.begin_period();
        metrics.lose(
            "",
            "labels of processes",
            "they had exited before they were read",
            std::mem::take(&mut origins.missed),
        );
        metrics.lose("", "events", "the period had too many distinct stacks", period.overflow);
        (self.open_periods, self.closed_periods) = (self.open_periods - 1, self.closed_periods + 1);
    }

    fn roots(&self) -> impl Iterator<Item = u32> + use<> {
        [std::process::id()].into_iter().chain(self.shared.daemon.pid.get())
    }

    fn govern(&mut self) {
        let (cost, since_ns) = (self.meter.read(self.roots()), std::mem::replace(&mut self.metered_ns, boot_ns()));
        let seconds = (self.metered_ns - since_ns) as f64 / 1e9;
        let mut metrics = self.shared.metrics.borrow_mut();
        metrics.add_over(&own::CPU, &[], cost.cpu_seconds, seconds);
        metrics.set(&own::MEMORY, &[], cost.private_bytes as f64);
        // A start reads every symbol table again, which no rate makes cheaper.
        let is_steady =
            |it: &Capture| it.job.role.is_sampler() && it.is_running() && it.started_ns.get() + GRACE_NS < since_ns;
        // SAFETY: `sysconf` only reads. It counts the machine's CPUs, where the standard library counts a container's share.
        let cpus = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1);
        let (percent, budget) = (100.0 * cost.cpu_seconds / seconds / cpus as f64, self.config.cpu_budget_percent.0);
        if self.shared.captures.borrow().iter().any(|(it, _)| is_steady(it)) && self.governor.follow(percent / budget) {
            let Rate { hertz, has_off_cpu } = self.governor.rate;
            let without = if has_off_cpu == self.config.off_cpu { "" } else { ", without time off the CPU" };
            messages::note(&format!(
                "Sampling at {hertz} Hz now{without}: profiling took {percent:.2}% of the CPUs, and cpu_budget_percent is {budget}"
            ));
        }
    }

    /// Returns what is to be said of the periods that have not arrived.
    async fn finish(&mut self) -> Vec<String> {
        let (captures, end_ns) =
            (Vec::from_iter(self.shared.captures.borrow().iter().map(|it| it.0.clone())), boot_ns());
        captures.iter().for_each(|capture| capture.stop());
        // Whatever is sampled while the captures stop belongs to the last period.
        if self.shared.periods.borrow().current.to_ns < end_ns {
            self.set_open_periods(2);
        } else {
            self.shared.periods.borrow_mut().current.to_ns = u64::MAX;
        }
        for capture in captures {
            capture.ended(&self.shared).await;
        }
        while self.open_periods > 0 {
            if self.open_periods == 1 {
                self.shared.periods.borrow_mut().current.to_ns = end_ns;
            }
            self.close_period();
        }
        let deliveries = Vec::from_iter(self.shared.deliveries.borrow().iter().map(|it| it.0.clone()));
        deliveries.iter().for_each(|delivery| delivery.hurry());
        let emptied = async {
            while deliveries.iter().any(|delivery| delivery.spool.borrow().len() > 0) {
                sleep(Duration::from_millis(10)).await;
            }
        };
        let _ = timeout(LAST_PATIENCE, emptied).await;
        let mut remarks = Vec::new();
        for delivery in deliveries {
            let (kind, lost, spool) = (delivery.kind(), delivery.lost(), delivery.spool.borrow());
            let (waiting, folder) = (spool.len(), spool.folder.display());
            remarks.extend((lost > 0).then(|| format!("periods that were lost on the way to {kind}: {lost}")));
            remarks.extend(
                (waiting > 0).then(|| format!("periods for {kind} that wait for the next run: {waiting}, in {folder}")),
            );
        }
        remarks
    }
}

impl Drop for Agent {
    /// The tasks hold what holds them.
    fn drop(&mut self) {
        self.shared.captures.take();
        self.shared.deliveries.take();
    }
}

fn count_services(period: &Labelled<'_>, metrics: &mut Registry) {
    let mut services = BTreeMap::<_, u64>::new();
    for profile in period.profiles.iter().filter(|profile| profile.measure == "cpu") {
        for sum in profile.sums() {
            *services.entry(&period.labels[&profile.thread_of(sum.thread).pid][label::SERVICE]).or_default() +=
                sum.weight;
        }
    }
    // The first period may be so short that one sample would pass for a busy CPU.
    let seconds = (period.recording.duration_ns as f64 / 1e9).max(1.0);
    services.iter().for_each(|(service, &ns)| {
        metrics.add_over(&own::SERVICE_CPU, &[("service", service)], ns as f64 / 1e9, seconds)
    });
}

async fn serve(shared: Rc<Shared>) {
    let (mut page, mut trouble) = (None, Trouble::default());
    loop {
        if shared.network.ask::<()>(Question::NextScrape(page.take())).await.is_err() {
            while let Err(error) =
                shared.network.ask::<Option<SocketAddr>>(Question::Listen(shared.listening.get())).await
            {
                sleep(trouble.note(format!("the metrics are not being served: {error:#}"))).await;
            }
            continue;
        }
        sleep(PAGE_PAUSE).await;
        let (mut metrics, captures) = (shared.metrics.borrow_mut(), shared.captures.borrow());
        shared.deliveries.borrow().iter().for_each(|(delivery, _)| delivery.report(&mut metrics));
        captures.iter().for_each(|(it, _)| {
            metrics.set(&own::CAPTURE_UP, &[("capture", &it.job.name)], u8::from(it.is_running()).into())
        });
        let samples = captures.iter().all(|(it, _)| !it.job.role.is_sampler() || it.is_running());
        page = Some(Page { text: metrics.page(), is_ready: samples && shared.has_started.get() });
    }
}
