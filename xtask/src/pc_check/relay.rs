//! Runs stand-ins for ssh, hdc and adb on behalf of relay.c, which describes what the two say.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;

use anyhow::{Result, bail};

use crate::repository;

/// The folder is as tests/clients/bridge.py wants it, and ssh leads to `board`. Returns the variables for relay.c.
pub fn start(folder: &Path, board: &Path) -> Result<[(&'static str, String); 2]> {
    let (listener, mut random) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, [0; 16]);
    rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
    let variables = [("RELAY_PORT", listener.local_addr()?.port().to_string()), ("RELAY_SECRET", hex::encode(random))];
    let places = [folder, board].map(PathBuf::from);
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let places = places.clone();
            thread::spawn(move || serve(socket, &hex::encode(random), &places));
        }
    });
    Ok(variables)
}

fn serve(mut socket: TcpStream, secret: &str, [folder, board]: &[PathBuf; 2]) -> Result<()> {
    let mut input = BufReader::new(socket.try_clone()?);
    let words = input.by_ref().split(0).map_while(|word| String::from_utf8(word.ok()?).ok());
    let words = Vec::from_iter(words.take_while(|word| !word.is_empty()));
    let ((mut output, theirs), mut command) = (io::pipe()?, Command::new("env"));
    match &Vec::from_iter(words.iter().map(String::as_str))[..] {
        [said, ..] if *said != secret => bail!("that is not our relay"),
        [_, "ssh", "-T", "--", _host, "hiprofilerd", arguments @ ..] => command
            .arg(board.join("hiprofilerd"))
            .args(arguments)
            .env("HIPROFILER_HOME", board.join("hiprofiler-home-0")),
        [_, tool, arguments @ ..] => {
            command.arg("python3").arg(repository().join("tests/clients/bridge.py")).arg(tool).arg(folder);
            command.args(arguments).stderr(theirs.try_clone()?)
        }
        _ => bail!("no tool was named"),
    };
    let mut child = command.stdin(Stdio::piped()).stdout(theirs).process_group(0).spawn()?;
    drop(command);
    let (stdin, mut piece) = (child.stdin.take(), vec![0; 64 << 10]);
    thread::spawn(move || -> Option<()> {
        let (mut stdin, mut piece) = (stdin?, [0; 4096]);
        while let count @ 1.. = input.read(&mut piece).ok()? {
            stdin.write_all(&piece[..count]).ok()?;
        }
        None
    });
    while let count @ 1.. = output.read(&mut piece)? {
        socket.write_all(&[&(count as u32).to_le_bytes(), &piece[..count]].concat())?;
    }
    Ok(socket.write_all(&[0, child.wait()?.code().unwrap_or(255)].map(i32::to_le_bytes).concat())?)
}
