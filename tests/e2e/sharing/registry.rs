//! Docker's registry on loopback, and a front for it that misbehaves or adds what it lacks.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use crate::support::*;

/// The user ada, whose password is sesame.
const HTPASSWD: &str = "ada:$2b$04$abcdefghijklmnopqrstuuinwY/tkBVrn3xrxQI/TgnMHhkvl85RW\n";
const CERTIFICATES: &str = "
    make='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
    $make -subj /CN=authority -keyout ca.key -out ca.crt
    $make -subj /CN=registry -keyout tls.key -out tls.crt -CA ca.crt -CAkey ca.key \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";

pub struct Registry {
    pub process: Running,
    /// With its port.
    pub host: String,
    folder: PathBuf,
}

impl Registry {
    pub fn plain(site: &Site) -> Self {
        Self::start(site, false, false)
    }

    pub fn start(site: &Site, has_tls: bool, has_password: bool) -> Self {
        let mut settings = "version: 0.1\nstorage: {filesystem: {rootdirectory: registry}}\n".to_owned();
        if has_password {
            fs::write(site.path("htpasswd"), HTPASSWD).unwrap();
            settings += "auth: {htpasswd: {realm: test, path: htpasswd}}\n";
        }
        settings += "http:\n  addr: 127.0.0.1:0\n";
        if has_tls {
            site.shell(CERTIFICATES).run().ok();
            settings += "  tls: {certificate: tls.crt, key: tls.key}\n";
        }
        fs::write(site.path("registry.yml"), settings).unwrap();
        let mut process =
            site.command("docker-registry").args(["serve", "registry.yml"]).env_remove("REGISTRY").start();
        process.wait_for_text("listening on ");
        let said = process.stderr();
        let host = said.split("listening on ").nth(1).unwrap().split(['"', ',']).next().unwrap().to_owned();
        Self { process, host, folder: site.path("") }
    }

    /// Gives a program the site's certificate and Docker config, and none of the user's.
    pub fn client(&self, mut command: Command) -> Command {
        command.env("DOCKER_CONFIG", self.folder.join("docker")).env("NO_PROXY", "127.0.0.1");
        if self.folder.join("ca.crt").exists() {
            command.env("SSL_CERT_FILE", self.folder.join("ca.crt"));
        }
        command
    }

    pub fn docker_config(&self, config: &serde_json::Value) {
        fs::create_dir_all(self.folder.join("docker")).unwrap();
        fs::write(self.folder.join("docker/config.json"), config.to_string()).unwrap();
    }

    /// Where it stores the blob or manifest with this SHA-256.
    pub fn stored(&self, hex: &str) -> PathBuf {
        self.folder.join(format!("registry/docker/registry/v2/blobs/sha256/{}/{hex}/data", &hex[..2]))
    }

    /// Serves GETs on a port of its own, and returns that host. `answer` gets the request's head and the registry's
    /// whole response, and writes what it likes.
    pub fn front(
        &self,
        answer: impl Fn(&str, &[u8], &mut TcpStream) -> std::io::Result<()> + Send + Sync + 'static,
    ) -> String {
        let (listener, behind, answer) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), self.host.clone(), Arc::new(answer));
        let host = listener.local_addr().unwrap().to_string();
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let (behind, answer) = (behind.clone(), answer.clone());
                std::thread::spawn(move || {
                    let lines = BufReader::new(&client).lines().map_while(Result::ok);
                    let head: String = lines.take_while(|line| !line.is_empty()).map(|line| line + "\r\n").collect();
                    let (mut registry, mut response) = (TcpStream::connect(behind)?, Vec::new());
                    write!(registry, "{head}Connection: close\r\n\r\n")?;
                    registry.read_to_end(&mut response)?;
                    answer(&head, &response, &mut client)
                });
            }
        });
        host
    }
}

/// `status` may go on with headers.
pub fn respond(to: &mut TcpStream, status: &str, body: &str) -> std::io::Result<()> {
    write!(to, "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}
