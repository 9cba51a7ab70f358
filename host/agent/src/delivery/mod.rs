//! Gets each period to one destination, in order, or else counts it.

mod route;
mod spool;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use hiprofiler_client::messages;
use hiprofiler_daemon::Home;
use hiprofiler_export::labelled::Labelled;
use sha2::{Digest, Sha256};
use tokio::sync::Notify;

pub use self::route::Route;
use self::spool::Spool;
use crate::Trouble;
use crate::agent::Shared;
use crate::config::Config;
use crate::metrics::{Registry, own};
use crate::network::Verdict;

const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
const DOUBTFUL_TRIES: u32 = 8;
const OUTCOMES: [&str; 7] = ["delivered", "empty", "refused", "spool_full", "not_stored", "damaged", "agent_killed"];

pub struct Delivery {
    route: RefCell<Route>,
    pub spool: RefCell<Spool>,
    has_work: Notify,
    /// Ends a pause that no server has asked for.
    hurry: Notify,
    spool_trouble: RefCell<Trouble>,
    /// The periods that this run has lost, and those that earlier runs had.
    lost_before: Cell<u64>,
}

impl Delivery {
    /// A spool belongs to a config's file, or else to an address, so a trial run does not take a service's profiles.
    pub fn open(route: Route, config: &Config) -> Result<Self> {
        let owner = config.source.as_ref().map_or_else(|| route.address(), |(path, _)| path.display().to_string());
        let (home, stem) =
            (Home::from_environment(), format!("{}-{}", route.kind(), hex::encode(&Sha256::digest(owner)[..4])));
        home.prepare()?;
        let spool = home.private_folder("spool").and_then(|parent| Spool::open(&parent, &stem, u64::MAX));
        let spool = spool.with_context(|| format!("cannot make a spool in {}", home.path().display()))?.into();
        let (has_work, hurry, spool_trouble, lost_before) = Default::default();
        let delivery = Self { route: route.into(), spool, has_work, hurry, spool_trouble, lost_before };
        delivery.lost_before.set(delivery.lost());
        Ok(delivery)
    }

    pub fn kind(&self) -> &'static str {
        self.route.borrow().kind()
    }

    pub fn configure(&self, route: Route, config: &Config) {
        self.route.replace(route);
        self.spool.borrow_mut().most_bytes = u64::from(config.spool_mib.0) << 20;
        self.hurry();
    }

    pub fn hurry(&self) {
        self.hurry.notify_waiters();
    }

    pub fn push(&self, period: &Labelled<'_>, host: &str) {
        let mut spool = self.spool.borrow_mut();
        match spool.push(self.route.borrow().pack(period, host)) {
            Ok(()) => _ = self.spool_trouble.borrow_mut().clear(),
            Err(error) => {
                _ = self
                    .spool_trouble
                    .borrow_mut()
                    .note(format!("cannot write to {}: {error:#}", spool.folder.display()))
            }
        }
        self.has_work.notify_one();
    }

    /// How many periods this run has lost.
    pub fn lost(&self) -> u64 {
        let spool = self.spool.borrow();
        OUTCOMES[2..].iter().filter_map(|&outcome| spool.ledger.outcomes.get(outcome)).sum::<u64>()
            - self.lost_before.get()
    }

    pub fn report(&self, metrics: &mut Registry) {
        let (spool, to) = (self.spool.borrow(), ("destination", self.kind()));
        for outcome in OUTCOMES {
            let count = spool.ledger.outcomes.get(outcome).copied().unwrap_or(0);
            metrics.set(&own::PERIODS, &[to, ("outcome", outcome)], count as f64);
        }
        metrics.set(&own::WAITING, &[to], spool.len() as f64);
        metrics.set(&own::SPOOL, &[to], spool.bytes as f64);
    }

    pub async fn run(self: Rc<Self>, shared: Rc<Shared>) {
        let (mut remarks, kind) = (Trouble::default(), self.kind());
        loop {
            let Some(parcel) = self.spool.borrow_mut().oldest() else {
                self.has_work.notified().await;
                continue;
            };
            let (count, answered) = (parcel.len(), self.spool.borrow().ledger.answered);
            for (index, request) in parcel.into_iter().enumerate().skip(answered) {
                let (is_whole, remark) = self.send(&shared, request).await;
                match (is_whole, &*remark) {
                    (true, "") => _ = remarks.clear(),
                    (true, _) => _ = remarks.note(format!("{kind} took a profile, and says: {remark}")),
                    (false, _) => _ = remarks.note(format!("{kind} refused profiles, which are lost: {remark}")),
                }
                let mut spool = self.spool.borrow_mut();
                spool.ledger.has_refusal |= !is_whole;
                if index + 1 < count {
                    spool.ledger.answered = index + 1;
                    spool.save();
                }
            }
            let mut spool = self.spool.borrow_mut();
            let outcome = if spool.ledger.has_refusal { "refused" } else { "delivered" };
            spool.settle_oldest(outcome);
        }
    }

    /// Until there is a final answer. Returns whether all of it was taken, and what the server said.
    async fn send(&self, shared: &Shared, request: (String, serde_bytes::ByteBuf)) -> (bool, String) {
        let (mut trouble, mut doubts, to) = (Trouble::default(), 0, [("destination", self.kind())]);
        loop {
            let route = self.route.borrow().clone();
            let (why, after) = match route.send(&shared.network, request.clone()).await {
                Ok(Verdict::Taken { rejected, remark }) => {
                    if trouble.clear() {
                        messages::note(&format!("{} takes profiles again", route.address()));
                    }
                    let mut metrics = shared.metrics.borrow_mut();
                    metrics.add(&own::SENT, &to, request.1.len() as f64);
                    metrics.add(&own::REJECTED, &to, rejected as f64);
                    return (rejected == 0, remark);
                }
                Ok(Verdict::Doubtful(why)) if doubts < DOUBTFUL_TRIES => {
                    doubts += 1;
                    (why, None)
                }
                Ok(Verdict::Refused(why) | Verdict::Doubtful(why)) => return (false, why),
                Ok(Verdict::Later { why, after }) => (why, after),
                Err(error) => (format!("{error:#}"), None),
            };
            shared.metrics.borrow_mut().add(&own::RETRIES, &to, 1.0);
            let pause = trouble.note(format!("profiles for {} wait in the spool: {why}", route.address()));
            match after.filter(|after| !after.is_zero()) {
                Some(after) => tokio::time::sleep(after.min(LONGEST_PAUSE)).await,
                None => drop(tokio::time::timeout(pause, self.hurry.notified()).await),
            }
        }
    }
}
