//! The pods of this node.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use hiprofiler_export::labelled::{Labels, label};

use crate::Trouble;
use crate::agent::Shared;
use crate::config::Kubernetes;
use crate::metrics::own;
use crate::network::{Changes, Pod, Question};
use crate::origins::Origin;

/// By uid, with when each was deleted.
#[derive(Default)]
pub struct Pods(HashMap<String, (Pod, Option<Instant>)>);

impl Pods {
    pub fn labels(&self, origin: &Origin) -> Labels {
        let by_container = self.0.values().find_map(|(pod, _)| {
            pod.containers.iter().find(|(id, ..)| *id == origin.container).map(|(_, name, _)| (pod, &**name))
        });
        // A container runs for some seconds before its pod's status has it, and a sandbox is never there.
        let by_uid = || self.0.get(&origin.pod_uid).map(|(pod, _)| (pod, ""));
        let Some((pod, container)) = by_container.or_else(by_uid) else { return Labels::new() };
        let all = [
            (label::SERVICE, &*pod.service),
            (label::POD, &pod.name),
            (label::NAMESPACE, &pod.namespace),
            ("k8s.pod.uid", &pod.uid),
            ("k8s.container.name", container),
        ];
        all.into_iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    }

    /// The ids of those that run.
    pub fn containers_of(&self, (namespace, workload): (&str, &str)) -> Vec<&str> {
        let is_of_it = |pod: &&Pod| !pod.is_deleted && pod.namespace == namespace && pod.workload == workload;
        let containers = self.0.values().map(|(pod, _)| pod).filter(is_of_it).flat_map(|pod| &pod.containers);
        containers.filter(|(.., runs)| *runs).map(|(id, ..)| &**id).collect()
    }

    /// A deleted pod is needed until the last period that it ran in has been labelled.
    pub fn forget_deleted_before(&mut self, age: Duration) {
        self.0.retain(|_, (_, deleted)| deleted.is_none_or(|deleted| deleted.elapsed() < age));
    }

    fn update(&mut self, pods: Vec<Pod>, are_all: bool) {
        for (pod, deleted) in self.0.values_mut().filter(|_| are_all) {
            (pod.is_deleted, *deleted) = (true, deleted.or(Some(Instant::now())));
        }
        for pod in pods {
            let deleted = pod.is_deleted.then(Instant::now);
            self.0.insert(pod.uid.clone(), (pod, deleted));
        }
    }
}

pub async fn watch(shared: Rc<Shared>, kubernetes: Kubernetes) {
    let (mut since, mut trouble) = (None::<String>, Trouble::default());
    loop {
        let asked: Result<Changes> = async {
            let (node, api) = kubernetes.api()?;
            let from = api.access(api.url()?.ending_in("/api/v1/pods"), false)?;
            shared.network.ask(Question::Pods { from, node, since: since.clone() }).await
        }
        .await;
        shared.metrics.borrow_mut().set(&own::KUBERNETES_UP, &[], u8::from(asked.is_ok()).into());
        let pause = match asked {
            Ok(Changes { pods, version }) => {
                shared.pods.borrow_mut().update(pods, since.is_none());
                since = version;
                trouble.clear();
                Duration::from_millis(100)
            }
            Err(error) => {
                since = None;
                trouble.note(format!("new pods lack their labels until Kubernetes answers: {error:#}"))
            }
        };
        tokio::time::sleep(pause).await;
    }
}
