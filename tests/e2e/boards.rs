//! `--target hdc://` and `adb://`, against stand-ins for those tools.

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::{PermissionsExt as _, symlink};
use std::os::unix::process::CommandExt as _;
use std::process::Command;

use rustix::process::{Pid, geteuid, kill_process_group};

use crate::support::*;

const TOOLS: [&str; 2] = ["hdc", "adb"];

/// A PC with a tool, and the boards that are plugged into it.
struct Desk {
    pc: Site,
    tool: &'static str,
}

impl Desk {
    fn new(tool: &'static str) -> Self {
        let pc = Site::uncached();
        ["boards", "forwards"].iter().for_each(|name| fs::create_dir(pc.path(name)).unwrap());
        Self { pc, tool }
    }

    /// With `hiprofilerd` where the manual has it pushed.
    fn plug_in(&self, serial: &str) -> Site {
        let board = Site::new();
        symlink(board.path(""), self.pc.path("boards").join(serial)).unwrap();
        symlink(board.home(), board.path(&format!("hiprofiler-home-{}", geteuid().as_raw()))).unwrap();
        symlink(board.program("hiprofilerd"), board.path("hiprofilerd")).unwrap();
        board
    }

    fn hiprofiler(&self, serial: &str, arguments: &[&str]) -> Command {
        let (mut command, tool) = (self.pc.hiprofiler(arguments), self.tool);
        let (bridge, folder) = (repository("tests/clients/bridge.py"), self.pc.path(""));
        command.env(format!("HIPROFILER_{}", tool.to_uppercase()), format!("python3 {bridge:?} {tool} {folder:?}"));
        command.arg(format!("--target={tool}://{serial}")).process_group(0);
        command
    }

    fn forwards(&self) -> usize {
        fs::read_dir(self.pc.path("forwards")).unwrap().count()
    }
}

/// As a terminal does, to the tool too.
fn press_ctrl_c(command: &Running) {
    kill_process_group(Pid::from_child(&command.child), Signal::INT).unwrap();
}

#[test]
fn a_plugin_goes_to_the_chosen_board_and_its_trace_comes_back() {
    require_program!("python3");
    for desk in TOOLS.map(Desk::new) {
        let (board, other) = (desk.plug_in("10.0.0.1:5555"), desk.plug_in("A2"));
        let remote = |arguments: &[&str]| desk.hiprofiler("10.0.0.1:5555", arguments);
        // The first port that hdc is offered has been taken.
        fs::write(desk.pc.path("busy"), "").unwrap();
        let installed = remote(&["plugin", "install", "--yes"]).arg(puppet::file()).run().ok();
        assert_contains(&installed.stdout, &format!("--target \"{}://10.0.0.1:5555\"", desk.tool));
        assert!(
            board.home().join("plugins/puppet.toml").exists() && !other.home().join("plugins/puppet.toml").exists()
        );

        let mut recording = remote(&["record", "--plugin", "puppet:tag: '$(afar)'", "-o", "t"]).start();
        recording.wait_for_text("Recording as session");
        assert_eq!(desk.forwards(), 1);
        assert_contains(&remote(&["session", "list"]).run().ok().stdout, "puppet");
        press_ctrl_c(&recording);
        recording.wait().ok();
        puppet::assert_complete(&Trace::open(&desk.pc.path("t")), "puppet");
        assert_contains(&desk.pc.hiprofiler(&["dump", "t"]).run().ok().stdout, "\"tag\":\"$(afar)\",\"sequence\":1");
        assert_eq!((desk.forwards(), board.sessions().len()), (0, 0));
    }
}

#[test]
fn stat_and_list_have_the_boards_messages_and_status() {
    require_root!();
    require_program!("python3");
    for desk in TOOLS.map(Desk::new) {
        let board = desk.plug_in("A1");
        let remote = |arguments: &[&str]| desk.hiprofiler("", arguments);
        assert_eq!(remote(&["list", "sw"]).run().ok().stdout, board.hiprofiler(&["list", "sw"]).run().ok().stdout);
        let mut endless = remote(&["stat", "-e", "cpu-clock"]).start();
        endless.wait_for_text("Counting");
        press_ctrl_c(&endless);
        assert_contains(&endless.wait().ok().stdout, "CPUs used");
        remote(&["stat", "-e", "cycels"]).run().fails_with("is no event");
        assert_eq!(desk.forwards(), 0);
    }
}

#[test]
fn a_count_whose_forward_breaks_fails_and_a_killed_command_leaves_no_forward() {
    require_root!();
    require_program!("python3");
    let counting = |desk: &Desk| {
        let mut stat = desk.hiprofiler("", &["stat", "-e", "cpu-clock"]).start();
        stat.wait_for_text("Counting");
        assert_eq!(desk.forwards(), 1);
        stat
    };
    let desks = TOOLS.map(Desk::new);
    let _boards = desks.each_ref().map(|desk| desk.plug_in("A1"));
    for desk in &desks {
        counting(desk).signal(Signal::KILL);
        wait_for("the forward to go", || (desk.forwards() == 0).then_some(()));
    }
    let mut stat = counting(&desks[0]);
    fs::read_dir(desks[0].pc.path("forwards")).unwrap().for_each(|it| fs::remove_file(it.unwrap().path()).unwrap());
    stat.wait().fails_with("the connection to hdc:// was lost");
}

#[test]
fn root_has_its_own_home_on_a_board_that_the_shells_user_has_used() {
    require_root!();
    require_program!("python3");
    let desk = Desk::new("adb");
    let board = desk.plug_in("A1");
    fs::remove_file(board.path("hiprofiler-home-0")).unwrap();
    for name in ["hiprofiler-home", "hiprofiler-home-2000"] {
        fs::create_dir(board.path(name)).unwrap();
        std::os::unix::fs::chown(board.path(name), Some(2000), None).unwrap();
    }
    assert_contains(&desk.hiprofiler("", &["plugin", "list"]).run().ok().stdout, "ftrace-plugin");
    assert!(board.path("hiprofiler-home-0").is_dir());
}

#[test]
fn what_stands_in_the_way_is_named() {
    require_program!("python3");
    let words = [
        ["need connect-key", "need connect-key", "Not match target"],
        ["no devices", "more than one", "'A3' not found"],
    ];
    for (desk, [of_none, of_several, of_unknown]) in TOOLS.map(Desk::new).into_iter().zip(words) {
        let (list, tool) = (|serial| desk.hiprofiler(serial, &["plugin", "list"]), desk.tool);
        list("").run().fails_with(of_none).fails_with("must show it");
        let boards = ["A1", "A2"].map(|serial| desk.plug_in(serial));
        list("").run().fails_with(of_several).fails_with(&format!("{tool}://SERIAL"));
        list("A3").run().fails_with(of_unknown);
        list("A1;x").run().fails_with("write a serial");
        let variable = format!("HIPROFILER_{}", tool.to_uppercase());
        let own = desk.pc.path("my tool");
        fs::write(&own, "#!/bin/sh\necho unauthorized\n").unwrap();
        for broken in ["./absent".as_ref(), own.as_path()] {
            list("A1").env(&variable, broken).run().fails_with(&format!("have {variable} name it"));
        }
        fs::set_permissions(&own, fs::Permissions::from_mode(0o755)).unwrap();
        list("A1").env(&variable, &own).run().fails_with("connected and authorised\n  unauthorized");

        fs::write(boards[1].home().join("settings.toml"), "oops").unwrap();
        list("A2").run().fails_with("cannot use the settings");
        fs::remove_file(boards[0].path("hiprofilerd")).unwrap();
        list("A1").run().fails_with(&format!("hiprofilerd is missing on {tool}://A1"));
        fs::write(boards[0].path("hiprofilerd"), "").unwrap();
        list("A1").run().fails_with("it must be executable");
        assert_eq!(desk.forwards(), 0);
    }
}

#[test]
fn the_boards_port_takes_only_the_secret_and_only_once() {
    let board = Site::new();
    let mut tunnel = board.ours("hiprofilerd", &["--stdio", "--tunnel"]).start();
    let invitation =
        wait_for("the invitation", || Some(tunnel.stdout()).filter(|it| it.len() > 1 && it.ends_with('\n')));
    let [_, _, port, secret] = invitation.split_whitespace().collect::<Vec<_>>()[..] else { panic!("{invitation}") };
    let call = |words: &str| {
        let mut socket = TcpStream::connect(format!("127.0.0.1:{port}"))?;
        socket.write_all(words.as_bytes()).map(|()| socket)
    };
    let mut silent = call("").unwrap();
    for wrong in [format!("{}x", &secret[..secret.len() - 1]), format!("x{}", &secret[1..])] {
        assert_eq!(call(&wrong).unwrap().read(&mut [0]).unwrap(), 0);
    }
    let (mut admitted, mut greeting) = (call(secret).unwrap(), [0; 20]);
    admitted.read_exact(&mut greeting).unwrap();
    assert_eq!(&greeting, b"\nhiprofiler-stdio 1\n");
    assert_eq!(silent.read(&mut [0]).unwrap(), 0);
    assert_eq!(call(secret).unwrap_err().kind(), ErrorKind::ConnectionRefused);
    drop(admitted);
    tunnel.wait().ok();
}
