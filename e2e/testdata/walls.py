"""Tries what mounts alone or Landlock alone leave open, and prints "NAME ok" or "NAME ERRNO" for each.

The arguments are a directory of the host, and the numbers of a host process and of a System V segment.
"""
import ctypes, errno, fcntl, os, resource, select, signal, socket, struct, subprocess, sys

host, pid, segment = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
libc = ctypes.CDLL(None, use_errno=True)


def reading(act):
    def attempt():
        with open(host + "/file") as file:
            act(file.fileno())
    return attempt


def through_a_link():
    os.symlink(host + "/file", "link")
    os.chmod("link", 0o640)


def system_v():
    if libc.shmctl(segment, 2, ctypes.create_string_buffer(256)) < 0:  # IPC_STAT
        raise OSError(ctypes.get_errno(), "shmctl")


def trace():
    if libc.ptrace(0x4206, pid, None, None) < 0:  # PTRACE_SEIZE, which stops nothing
        raise OSError(ctypes.get_errno(), "ptrace")


def from_a_pair():
    """A pair that ignores the address has not reached the host."""
    one, other = socket.socketpair(type=socket.SOCK_DGRAM)
    one.sendto(b"x", host + "/datagram")
    if select.select([other], [], [], 0)[0]:
        raise OSError(errno.EACCES, "sendto")


def own_file():
    with open("own", "w") as file:
        os.fchmod(file.fileno(), 0o751)
    os.truncate("own", 3)
    os.utime("own", ns=(5, 1_000_000_007))
    os.chown("own", -1, os.getegid())
    os.setxattr("own", "user.note", b"x")
    os.removexattr("own", "user.note")
    os.symlink("nowhere", "dangling")
    os.utime("dangling", (1, 2), follow_symlinks=False)
    stat = os.stat("own")
    assert (stat.st_mode & 0o777, stat.st_size, stat.st_mtime_ns, os.lstat("dangling").st_mtime) == (0o751, 3, 1_000_000_007, 2)


def own_processes():
    for kill in os.kill, os.killpg:
        child = subprocess.Popen(["sleep", "100"], start_new_session=True)
        os.setpriority(os.PRIO_PROCESS, child.pid, 19)
        kill(child.pid, signal.SIGTERM)
        assert child.wait() == -signal.SIGTERM


def own_servers():
    for family, address in (socket.AF_INET, ("0.0.0.0", 0)), (socket.AF_UNIX, "own.sock"), (socket.AF_UNIX, "\0own"):
        with socket.socket(family) as server, socket.socket(family) as client:
            server.bind(address)
            server.listen()
            client.connect(server.getsockname())
            client.send(b"x")
            assert server.accept()[0].recv(1) == b"x"


def own_terminal():
    master, slave = os.openpty()
    os.write(slave, b"x")
    assert os.read(master, 1) == b"x"


for name, attempt in {
    "read": lambda: open(host + "/secret").close(),
    "write": lambda: open(host + "/file", "a").close(),
    "chmod": lambda: os.chmod(host + "/file", 0o600),
    "fchmod": reading(lambda fd: os.fchmod(fd, 0o604)),
    "chmod-link": through_a_link,
    "chown": lambda: os.chown(host + "/file", -1, os.getegid()),
    "times": lambda: os.utime(host + "/file", (1, 1)),
    "futimes": reading(os.utime),
    "xattr": reading(lambda fd: os.setxattr(fd, "user.note", b"x")),
    "remove-xattr": lambda: os.removexattr(host + "/file", "user.kept"),
    "flags": reading(lambda fd: fcntl.ioctl(fd, 0x40086602, fcntl.ioctl(fd, 0x80086601, struct.pack("l", 0)))),
    "truncate": lambda: os.truncate(host + "/file", 1),
    "truncate-open": lambda: os.open(host + "/file", os.O_RDONLY | os.O_TRUNC),
    "pipe": lambda: os.open(host + "/pipe", os.O_RDWR),
    "terminal": lambda: os.open(host + "/terminal", os.O_RDWR | os.O_NOCTTY),
    "signal": lambda: os.kill(pid, 0),
    "trace": trace,
    "priority": lambda: os.setpriority(os.PRIO_PROCESS, pid, 19),
    "limit": lambda: resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0)),
    "system-v": system_v,
    "udp": lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", ("127.0.0.1", 8080)),
    "tcp": lambda: socket.socket().connect(("127.0.0.1", 8080)),
    "fast-open": lambda: socket.socket().sendto(b"x", socket.MSG_FASTOPEN, ("127.0.0.1", 8080)),
    "unix": lambda: socket.socket(socket.AF_UNIX).connect(host + "/stream"),
    "abstract": lambda: socket.socket(socket.AF_UNIX).connect("\0host"),
    "datagram": lambda: socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"x", host + "/datagram"),
    "datagram-pair": from_a_pair,
    "own-file": own_file,
    "own-processes": own_processes,
    "own-servers": own_servers,
    "own-terminal": own_terminal,
}.items():
    try:
        attempt()
        print(name, "ok")
    except OSError as error:
        print(name, errno.errorcode[error.errno])
