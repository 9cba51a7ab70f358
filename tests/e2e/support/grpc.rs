//! A blocking client of upstream's service, over TCP with the token.

use hiprofiler_protos::upstream::i_profiler_service_client::IProfilerServiceClient;
use hiprofiler_protos::upstream::*;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Response, Status, Streaming};

use super::{Daemon, PATIENCE, Site, repository};

pub struct Grpc {
    runtime: tokio::runtime::Runtime,
    pub channel: Channel,
    pub token: Option<String>,
}

/// A method for each unary call, which takes the request and gives the answer.
macro_rules! unary {
    ($($name:ident($request:ty) -> $response:ty;)*) => {$(
        pub fn $name(&self, request: $request) -> Result<$response, Status> {
            self.wait(self.client().$name(self.signed(request))).map(Response::into_inner)
        }
    )*};
}

impl Grpc {
    pub fn new(site: &Site, daemon: &Daemon) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let endpoint = Endpoint::from_shared(format!("http://127.0.0.1:{}", daemon.port)).unwrap();
        let channel = runtime.block_on(endpoint.connect()).unwrap();
        Self { runtime, channel, token: Some(site.token()) }
    }

    unary! {
        get_capabilities(GetCapabilitiesRequest) -> GetCapabilitiesResponse;
        create_session(CreateSessionRequest) -> CreateSessionResponse;
        start_session(StartSessionRequest) -> StartSessionResponse;
        stop_session(StopSessionRequest) -> StopSessionResponse;
        destroy_session(DestroySessionRequest) -> DestroySessionResponse;
        keep_session(KeepSessionRequest) -> KeepSessionResponse;
        fetch_data(FetchDataRequest) -> Streaming<FetchDataResponse>;
        subscribe_profiler_evt(SubscribeProfilerEvtRequest) -> Streaming<SubscribeProfilerEvtResponse>;
    }

    pub fn create(&self, config: &str) -> Result<u32, Status> {
        self.create_session(request(config)).map(|created| created.session_id)
    }

    pub fn start(&self, session_id: u32) -> Result<StartSessionResponse, Status> {
        self.start_session(StartSessionRequest { session_id, ..Default::default() })
    }

    /// Creates and starts.
    #[track_caller]
    pub fn run(&self, config: &str) -> u32 {
        let id = self.create(config).unwrap();
        self.start(id).unwrap();
        id
    }

    pub fn stop(&self, session_id: u32) -> Result<StopSessionResponse, Status> {
        self.stop_session(StopSessionRequest { session_id, ..Default::default() })
    }

    pub fn destroy(&self, session_id: u32) -> Result<DestroySessionResponse, Status> {
        self.destroy_session(DestroySessionRequest { session_id, ..Default::default() })
    }

    pub fn fetch(&self, session_id: u32) -> Result<Streaming<FetchDataResponse>, Status> {
        self.fetch_data(FetchDataRequest { session_id, ..Default::default() })
    }

    /// The next message of a stream.
    pub fn next<T>(&self, stream: &mut Streaming<T>) -> Option<T> {
        self.wait(stream.message()).unwrap()
    }

    pub fn client(&self) -> IProfilerServiceClient<Channel> {
        IProfilerServiceClient::new(self.channel.clone())
    }

    pub fn signed<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        if let Some(token) = &self.token {
            request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
        }
        request
    }

    pub fn wait<T>(&self, call: impl Future<Output = T>) -> T {
        self.runtime.block_on(async { tokio::time::timeout(PATIENCE, call).await }).expect("a call hung")
    }
}

/// The request that a config for the built-in plugins or the puppet stands for.
pub fn request(config: &str) -> CreateSessionRequest {
    let config_type = |name: &str| {
        let file = match name {
            "puppet" => std::fs::read(super::puppet::file()),
            _ => std::fs::read(repository("plugins-wasm/dist").join(format!("{name}.wasm"))),
        };
        let package = hiprofiler_manifest::Package::read(&file.ok()?).unwrap();
        package.pool().unwrap().get_message_by_name(&package.manifest.schema.config)
    };
    let (request, warnings) =
        hiprofiler_config::Document::parse(config.as_bytes()).unwrap().to_request(&config_type).unwrap();
    assert!(warnings.is_empty(), "{warnings:?}");
    request
}

#[track_caller]
pub fn assert_refused<T>(result: Result<T, Status>, code: tonic::Code, cause: &str) {
    let Err(status) = result else { panic!("it was not refused for {cause:?}") };
    assert_eq!(status.code(), code, "{status:?}");
    super::assert_contains(status.message(), cause);
}
