//! The emulated machine. It has no network: only a console, a shared folder, and one port for `hiprofilerd --stdio`.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::machine::Machine;

const PATIENCE: Duration = Duration::from_secs(20 * 60);
const PORT: &str = "port";

pub struct Guest {
    qemu: Child,
    /// The exit status of each script.
    finished: Receiver<String>,
    scripts: u32,
    /// `/share` in the guest.
    pub folder: PathBuf,
}

impl Guest {
    pub fn boot(mut qemu: Command, machine: &Machine, kernel: &Path, initrd: &Path, folder: &Path) -> Result<Self> {
        let (board, bus, console) = machine.hardware();
        let machine = format!(
            "{board} -m 2048 \
             -nodefaults -display none -nic none -no-reboot -serial stdio \
             -fsdev local,id=share,path=.,security_model=none -device virtio-9p-{bus},fsdev=share,mount_tag=share \
             -chardev socket,id=port,path={PORT},server=on,wait=off \
             -device virtio-serial-{bus} -device virtserialport,chardev=port"
        );
        qemu.args(machine.split_whitespace()).args(["-append", &format!("console={console} quiet panic=-1")]);
        qemu.arg("-kernel").arg(kernel).arg("-initrd").arg(initrd).current_dir(folder);
        let mut qemu = qemu.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().context("cannot run QEMU")?;

        let console = BufReader::new(qemu.stdout.take().context("no console")?);
        let (mut log, (sender, finished)) = (File::create(folder.join("console.log"))?, channel());
        std::thread::spawn(move || {
            for line in console.split(b'\n').map_while(Result::ok) {
                let line = String::from_utf8_lossy(&line);
                _ = writeln!(log, "{}", line.trim_end());
                if let Some((_, status)) = line.split_once("finished ") {
                    _ = sender.send(status.trim().to_owned());
                }
            }
        });
        let guest = Self { qemu, finished, scripts: 0, folder: folder.into() };
        guest.wait().context("the guest did not boot")?;
        fs::remove_file(initrd)?;
        Ok(guest)
    }

    fn wait(&self) -> Result<String> {
        let log = self.folder.join("console.log");
        self.finished
            .recv_timeout(PATIENCE)
            .with_context(|| format!("the guest does not answer: see {}", log.display()))
    }

    /// Runs a script, which may use functions.sh and must succeed. Returns both of its outputs.
    pub fn run(&mut self, script: &str) -> Result<String> {
        self.scripts += 1;
        let name = format!("script-{}", self.scripts);
        fs::write(self.folder.join(format!("{name}.sh")), script)?;
        writeln!(self.qemu.stdin.as_ref().context("no console")?, "{name}")?;
        // Its late answer would be taken for the next script's.
        let status = self.wait().inspect_err(|_| _ = self.qemu.kill())?;
        let output = String::from_utf8_lossy(&fs::read(self.folder.join(format!("{name}.out")))?).into_owned();
        ensure!(status == "0", "{name}.sh ended with {status}:\n{output}");
        Ok(output)
    }

    /// Makes the next `--target` of `hiprofiler` reach the guest's daemon.
    pub fn serve(&mut self, hiprofiler: &mut Command) -> Result<()> {
        self.run("(until rm /share/connected; do sleep 0.2; done; hiprofilerd --stdio <>$(ls /dev/vport*) >&0) 2>/dev/null &")?;
        let bridge = format!("'{}' arm-bridge --", std::env::current_exe()?.display());
        hiprofiler.args(["--target", "ssh://guest"]).env("HIPROFILER_SSH", bridge).current_dir(&self.folder);
        Ok(())
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        _ = self.qemu.kill();
        _ = self.qemu.wait();
    }
}

/// Stands in for ssh, in the guest's folder: joins its own input and output to the port.
pub fn bridge() -> Result<()> {
    let port = UnixStream::connect(PORT)?;
    // Until now, a read of the port in the guest would have met its end.
    File::create("connected")?;
    let sender = port.try_clone()?;
    std::thread::spawn(move || pass_on(io::stdin(), &sender).and_then(|()| sender.shutdown(Shutdown::Both)));
    Ok(pass_on(&port, io::stdout())?)
}

fn pass_on(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut bytes = [0; 1 << 16];
    while let count @ 1.. = from.read(&mut bytes)? {
        to.write_all(&bytes[..count]).and_then(|()| to.flush())?;
    }
    Ok(())
}
