//! The network process itself.

use std::cell::RefCell;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::{Certificate, Client, Identity, Method, RequestBuilder};
use rustix::process::{DumpableBehavior, Gid, Uid};
use rustix::thread::{CapabilitySet, CapabilitySets};
use serde_bytes::ByteBuf;

use super::scrapes::Scrapes;
use super::{Access, Answer, Question, Tls, kubernetes, post, read_frame, write_frame};

const NOBODY: u32 = 65534;
/// Two destinations and Kubernetes, and one whose certificate has just been replaced.
const MOST_CLIENTS: usize = 4;

/// Its standard input is the socket to the agent, with which it ends.
pub fn network_main() -> Result<()> {
    give_up_privileges().context("the network process cannot become nobody: it needs CAP_SETUID and CAP_SETGID")?;
    hiprofiler_client::installation::registry::choose_tls();
    let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    socket.set_nonblocking(true)?;
    hiprofiler_client::block_on(async {
        let (mut reader, writer) = tokio::net::UnixStream::from_std(socket)?.into_split();
        let shared = Rc::new((Process::default(), tokio::sync::Mutex::new(writer)));
        while let Ok((number, question)) = read_frame::<(u64, Question)>(&mut reader).await {
            let shared = shared.clone();
            tokio::task::spawn_local(async move {
                let answer: Answer = shared.0.answer(question).await.map(ByteBuf::from).map_err(|it| format!("{it:#}"));
                let _ = write_frame(&mut *shared.1.lock().await, &(number, answer)).await;
            });
        }
        Ok(())
    })
}

/// While this is the only thread.
fn give_up_privileges() -> rustix::io::Result<()> {
    if rustix::process::geteuid().is_root() {
        let (user, group) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
        rustix::thread::set_thread_groups(&[])?;
        rustix::thread::set_thread_res_gid(group, group, group)?;
        rustix::thread::set_thread_res_uid(user, user, user)?;
    }
    let [effective, permitted, inheritable] = [CapabilitySet::empty(); 3];
    rustix::thread::set_capabilities(None, CapabilitySets { effective, permitted, inheritable })?;
    rustix::thread::set_no_new_privs(true)?;
    // Others who run as nobody must not read the credentials from its memory.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
}

#[derive(Default)]
struct Process {
    clients: RefCell<Vec<(Tls, Client)>>,
    scrapes: Scrapes,
}

impl Process {
    async fn answer(&self, question: Question) -> Result<Vec<u8>> {
        Ok(match question {
            Question::Check(tls) => rmp_serde::to_vec(&self.client(&tls).map(drop)?),
            Question::Post { to, dialect, is_gzipped, body } => {
                let request = self.request(Method::POST, &to)?.timeout(Duration::from_millis(to.timeout_ms.into()));
                rmp_serde::to_vec(&post::post(request, dialect, is_gzipped, body.into_vec()).await?)
            }
            Question::Pods { mut from, node, since } => {
                from.url += &kubernetes::query(&node, since.as_deref());
                rmp_serde::to_vec(&kubernetes::changes(self.request(Method::GET, &from)?, since).await?)
            }
            Question::Pull(order) => rmp_serde::to_vec(&order.fetch().await?),
            Question::Listen(address) => rmp_serde::to_vec(&self.scrapes.listen(address).await?),
            Question::NextScrape(page) => rmp_serde::to_vec(&self.scrapes.next(page).await),
        }?)
    }

    fn request(&self, method: Method, to: &Access) -> Result<RequestBuilder> {
        let request = self.client(&to.tls)?.request(method, &to.url);
        Ok(to.headers.iter().fold(request, |request, (name, value)| request.header(name, value)))
    }

    fn client(&self, tls: &Tls) -> Result<Client> {
        let mut clients = self.clients.borrow_mut();
        let known = clients.iter().position(|(known, _)| known == tls);
        let client = known.map_or_else(|| new_client(tls), |index| Ok(clients.remove(index).1))?;
        clients.insert(0, (tls.clone(), client.clone()));
        clients.truncate(MOST_CLIENTS);
        Ok(client)
    }
}

fn new_client(tls: &Tls) -> Result<Client> {
    // A redirect would take the credentials to a server that nobody has named.
    let mut client = Client::builder()
        .user_agent(concat!("hiprofiler/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .http2_keep_alive_interval(Duration::from_secs(60))
        .connect_timeout(Duration::from_secs(10));
    if let Some(pem) = &tls.authorities {
        let authorities = Certificate::from_pem_bundle(pem.as_bytes()).unwrap_or_default();
        ensure!(!authorities.is_empty(), "its ca_file holds no certificate in PEM");
        client = client.tls_certs_only(authorities);
    } else if !tls.is_used {
        client = client.tls_certs_only([]);
    }
    if let Some(pem) = &tls.identity {
        client = client.identity(Identity::from_pem(pem.as_bytes()).context("its certificate or its key is not PEM")?);
    }
    Ok(if tls.is_grpc { client.http2_prior_knowledge() } else { client }.build()?)
}
