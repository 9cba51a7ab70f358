"""Stands in for hdc or adb. Usage: bridge.py hdc|adb FOLDER ARGUMENTS...

Each folder in FOLDER/boards is a board, named by its serial, and is its /data/local/tmp. FOLDER/forwards has a file for
each forwarded port. The messages, statuses and limits are those in the sources of OpenHarmony's developtools_hdc and
Android's adb. Output is mangled as on Windows, where both write it as text.
"""

import os
import select
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

is_hdc, folder, arguments = sys.argv[1] == "hdc", Path(sys.argv[2]), sys.argv[3:]


def finish(of_hdc: str, of_adb: str = "", adb_status: int = 0) -> NoReturn:
    """hdc says everything on standard output, and always exits with 0."""
    if is_hdc or of_adb:
        print(of_hdc if is_hdc else of_adb, end="\r\n", file=sys.stderr if adb_status and not is_hdc else sys.stdout)
    sys.exit(0 if is_hdc else adb_status)


def choose_board() -> Path:
    boards = {board.name: board for board in (folder / "boards").iterdir()}
    if arguments[0] == ("-t" if is_hdc else "-s"):
        serial = arguments[1]
        del arguments[:2]
        if serial not in boards:
            finish("[Fail]Not match target founded, check connect-key please", f"adb: device '{serial}' not found", 1)
        return boards[serial]
    if len(boards) != 1:
        of_adb = "adb: more than one device/emulator" if boards else "adb: no devices/emulators found"
        finish("[Fail]ExecuteCommand need connect-key? please confirm a device by help info", of_adb, 1)
    return boards.popitem()[1]


def shell(board: Path, words: list[str]) -> NoReturn:
    script = " ".join(words).replace("/data/local/tmp", str(board))
    output, into = os.pipe()
    # hdc gives a command the pipe of its own output as input.
    stdin, stderr = (output, into) if is_hdc else (None, None)
    environment = {"PATH": "/usr/bin:/bin"}
    child = subprocess.Popen(
        ["sh", "-c", script], stdin=stdin, stdout=into, stderr=stderr, cwd="/", env=environment, start_new_session=True
    )
    os.close(into)
    while chunk := os.read(output, 4096):
        os.write(1, (chunk.partition(b"\0")[0] if is_hdc else chunk).replace(b"\n", b"\r\n"))
    status = child.wait()
    sys.exit(0 if is_hdc else status)


def carry(near: socket.socket, port: int, mark: Path) -> None:
    """The end of either direction ends both. hdc also ends them when their forward is removed."""
    with near, suppress(OSError), socket.create_connection(("127.0.0.1", port)) as far:
        while mark.exists() or not is_hdc:
            for ready in select.select([near, far], [], [], 0.1)[0]:
                if not (chunk := ready.recv(1 << 16)):
                    return
                (far if ready is near else near).sendall(chunk)


def forward(here: int, there: int) -> NoReturn:
    busy = folder / "busy"
    try:
        if is_hdc and (here == 0 or busy.exists()):
            busy.unlink(missing_ok=True)
            raise OSError
        listener = socket.create_server(("127.0.0.1", here))
    except OSError:
        finish(f"[Fail]TCP Port listen failed at {here}", "adb: error: cannot bind listener: Address already in use", 1)
    port = listener.getsockname()[1]
    mark = folder / "forwards" / str(port)
    mark.write_text(f"tcp:{there}")
    if is_hdc:
        with suppress(OSError):
            socket.create_connection(("127.0.0.1", there)).close()
    if os.fork():
        finish("Forwardport result:OK", "" if here else str(port))
    # The forward belongs to the tool's server, which outlives the command.
    os.setsid()
    for descriptor in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    while mark.exists():
        if select.select([listener], [], [], 0.1)[0]:
            threading.Thread(target=carry, args=(listener.accept()[0], there, mark)).start()
    sys.exit(0)


def remove(here: str, there: str | None) -> NoReturn:
    mark = folder / "forwards" / here.removeprefix("tcp:")
    if not mark.exists() or there not in (None, mark.read_text()):
        of_hdc = f"[Fail]Remove forward ruler failed, ruler is not exist {here} {there}"
        finish(of_hdc, f"adb: error: listener '{here}' not found", 1)
    mark.unlink()
    finish(f"Remove forward ruler success, ruler:{here} {there}")


chosen = choose_board()
match sys.argv[1], arguments:
    case _, ["shell", *words]:
        shell(chosen, words)
    case "hdc", ["fport", "rm", here, there]:
        remove(here, there)
    case "adb", ["forward", "--remove", here]:
        remove(here, None)
    case ("hdc", ["fport", here, there]) | ("adb", ["forward", here, there]):
        forward(int(here.removeprefix("tcp:")), int(there.removeprefix("tcp:")))
finish("Unknown operation command...", f"adb: unknown command {arguments[0]}", 1)
