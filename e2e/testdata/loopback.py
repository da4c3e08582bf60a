"""Uses the loopback as programs do, and prints the name of each check that fails, with the reason.

It must find the ports 4226 and 8080 and the abstract name "taken" free, whoever else has them.
"""
import errno, fcntl, os, signal, struct, tempfile, threading, traceback
from socket import *

checks = []
check = checks.append


def fails(number, act, *args):
    try:
        act(*args)
    except OSError as error:
        assert error.errno == number, error
    else:
        raise AssertionError("no " + errno.errorcode[number])


def udp(address=None, family=AF_INET):
    made = socket(family, SOCK_DGRAM)
    if address is not None:
        made.bind(address)
    return made


def talk(server, address, family=AF_INET):
    """Returns the accepted socket, once both ends agree on who they are."""
    with socket(family) as client:
        client.connect(address)
        accepted, peer = server.accept()
        client.send(b"x")
        assert accepted.recv(1) == b"x"
        assert client.getpeername() == accepted.getsockname() or family != server.family, (client.getpeername(), accepted.getsockname())
        assert client.getsockname() == peer or family != server.family
        return accepted


@check
def tcp_has_the_addresses_that_were_asked_for():
    for family, host in (AF_INET, "127.0.0.1"), (AF_INET, "127.0.0.2"), (AF_INET6, "::1"):
        with create_server((host, 8080), family=family) as server:
            assert server.getsockname()[:2] == (host, 8080)
            assert talk(server, (host, 8080), family).getsockname()[:2] == (host, 8080)
            fails(errno.EADDRINUSE, create_server, ("", 8080)) if family == AF_INET else fails(errno.ECONNREFUSED, socket().connect, ("127.0.0.1", 8080))
        fails(errno.ECONNREFUSED, socket(family).connect, (host, 8080))


@check
def a_wildcard_server_answers_on_every_name():
    with create_server(("::", 4226), family=AF_INET6, dualstack_ipv6=True) as server:
        for name in "0.0.0.0", "127.0.0.9", "localhost", gethostname():
            assert talk(server, (name, 4226)).getsockname()[1] == 4226
        assert talk(server, ("::1", 4226), AF_INET6).getsockname()[:2] == ("::1", 4226)
        assert talk(server, ("::ffff:127.0.0.1", 4226), AF_INET6).getsockname()[0] == "::ffff:127.0.0.1"
    fails(errno.EADDRNOTAVAIL, socket().bind, ("192.0.2.1", 0))


@check
def a_writer_learns_that_its_peer_has_gone():
    for family, host in (AF_INET, ""), (AF_INET6, "::"), (AF_INET6, "::1"):
        for closing in 0, 1:
            with create_server((host, 4226), family=family) as server:
                ends = [create_connection((host or "127.0.0.1", 4226), timeout=20), server.accept()[0]]
            ends.pop(closing).close()
            ends[0].settimeout(20)
            assert ends[0].recv(1) == b""
            try:
                while ends[0].send(b"x"):
                    pass
            except (BrokenPipeError, ConnectionResetError):
                pass


@check
def servers_share_a_port_if_they_ask_to():
    first, second = [create_server(("127.0.0.1", 4226), reuse_port=True) for _ in range(2)]
    for server in first, second:
        server.listen(5)
    first.close()
    talk(second, ("127.0.0.1", 4226))
    second.close()


@check
def a_client_binds_first_and_tries_again():
    with socket() as server, socket() as client:
        client.bind(("127.0.0.1", 0))
        fails(errno.ECONNREFUSED, client.connect, ("127.0.0.1", 4226))
        server.listen()
        with create_connection(("127.0.0.1", server.getsockname()[1]), source_address=("127.0.0.3", 0)) as other:
            assert server.accept()[1] == other.getsockname()


@check
def a_client_leaves_its_port_to_connect():
    with create_server(("127.0.0.1", 0)) as server, socket() as client:
        client.setsockopt(IPPROTO_IP, 24, 1)  # IP_BIND_ADDRESS_NO_PORT
        client.bind(("127.0.0.1", 0))
        client.connect(server.getsockname())
        assert server.accept()[1] == client.getsockname()


@check
def a_server_has_more_clients_than_there_are_ports():
    with create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        for _ in range(2100):
            with socket() as client:
                client.connect(address)
                accepted, peer = server.accept()
            with accepted:
                assert (accepted.getsockname(), peer[0]) == (address, "127.0.0.1")


@check
def many_sockets_wait_to_be_used():
    with create_server(("127.0.0.1", 0)) as server, udp(("127.0.0.1", 0)) as receiver:
        waiting = [socket() for _ in range(100)]
        for _ in range(400):
            udp().close()
        for client in waiting:
            client.connect(server.getsockname())
            server.accept()
        udp().sendto(b"x", receiver.getsockname())
        assert receiver.recv(1) == b"x"


@check
def udp_goes_both_ways():
    for family, host in (AF_INET, "127.0.0.1"), (AF_INET6, "::1"):
        with udp((host, 8080), family) as server, udp(family=family) as client:
            assert (socket(fileno=os.dup(server.fileno())).family, server.getsockopt(SOL_SOCKET, SO_TYPE)) == (family, SOCK_DGRAM)
            fails(errno.EADDRINUSE, udp, (host, 8080), family)
            client.sendmsg([b"ab", b"cd"], [], 0, (host, 8080))
            assert server.recvfrom(1, MSG_PEEK)[0] == b"a"
            data, _, flags, sender = server.recvmsg(3)
            assert (data, flags, sender[:2]) == (b"abc", MSG_TRUNC, (host, client.getsockname()[1]))
            client.connect((host, 8080))
            assert client.getpeername()[:2] == (host, 8080) and client.getsockname() == sender
            for data in b"", b"x" * 65507:
                os.write(client.fileno(), data) if data else client.send(data)
                assert server.recvfrom(70000) == (data, sender)
            udp(family=family).sendto(b"stranger", sender)
            server.sendto(b"answer", sender)
            assert os.read(client.fileno(), 99) == b"answer"
            fails(errno.EMSGSIZE, server.sendto, b"x" * 66000, sender)
    fails(errno.ENETUNREACH, udp().sendto, b"x", ("10.0.0.5", 53))


@check
def udp_keeps_each_sender():
    with udp(("", 4226)) as server:
        senders = [udp(("127.0.0.1", 0)) for _ in range(3)]
        for sender in senders:
            sender.sendto(b"x", ("127.0.0.1", 4226))
        server.recv(1)
        assert [server.recvfrom(1)[1] for _ in range(2)] == [sender.getsockname() for sender in senders[1:]]
        fails(errno.EAGAIN, server.recvfrom, 1, MSG_DONTWAIT)
    udp(("", 4226)).close()


@check
def a_receive_waits_for_a_datagram_a_signal_or_its_time():
    with udp(("127.0.0.1", 0)) as server:
        def send(*_):
            udp().sendto(b"x", server.getsockname())
        threading.Timer(0.02, send).start()
        assert server.recvfrom(1)[0] == b"x"
        signal.signal(signal.SIGALRM, send)
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        assert server.recvfrom(1)[0] == b"x"
        server.setsockopt(SOL_SOCKET, SO_RCVTIMEO, struct.pack("ll", 0, 10000))
        fails(errno.EAGAIN, server.recvfrom, 1)


@check
def a_udp_socket_reads_an_interface():
    with udp() as any:
        assert fcntl.ioctl(any, 0x891b, struct.pack("40s", b"lo"))[20:24] == inet_aton("255.0.0.0")  # SIOCGIFNETMASK


@check
def unix_streams_keep_their_names():
    for name in b"\0taken", b"\0taken", b"\0" + b"x" * 107, "stream.sock":
        with socket(AF_UNIX) as server:
            server.bind(name)
            server.listen()
            fails(errno.EADDRINUSE, socket(AF_UNIX).bind, name)
            assert server.getsockname() == talk(server, name, AF_UNIX).getsockname() == name
        fails(errno.ECONNREFUSED, socket(AF_UNIX).connect, name)
    os.unlink(name)


@check
def unix_streams_name_the_process_at_the_other_end():
    def peer(end):
        return struct.unpack("3i", end.getsockopt(SOL_SOCKET, SO_PEERCRED, 12))
    own = os.getpid(), os.getuid(), os.getgid()
    for name in b"\0taken", "stream.sock":
        with socket(AF_UNIX) as server, socket(AF_UNIX) as client:
            server.bind(name)
            server.listen()
            child = os.fork()
            if child == 0:
                os._exit(client.connect_ex(name))
            os.waitpid(child, 0)
            assert peer(client) == own
            assert peer(server.accept()[0]) == (child, *own[1:])
    os.unlink(name)
    assert peer(socketpair()[0]) == own


@check
def unix_streams_of_one_name_in_two_directories():
    servers = {name: socket(AF_UNIX) for name in (tempfile.mkdtemp() + "/s" for _ in range(2))}
    for name, server in servers.items():
        server.bind(name)
        server.listen()
    for name, server in servers.items():
        assert talk(server, name, AF_UNIX).getsockname() == name


@check
def unix_datagrams_all_arrive():
    for name in b"\0taken", "datagram.sock":
        with udp(name, AF_UNIX) as server, udp("", AF_UNIX) as client:
            client.sendto(b"x", name)
            assert server.recvfrom(1) == (b"x", client.getsockname())
            server.sendto(b"y", client.getsockname())
            assert client.recvfrom(1) == (b"y", name)
            client.connect(name)
            many = [b"%d" % i * 1000 for i in range(600)]
            threading.Thread(target=lambda: [client.send(data) if i % 3 else client.sendmsg([data]) for i, data in enumerate(many)]).start()
            assert [server.recv(9999) for _ in many] == many
        fails(errno.ECONNREFUSED, udp(family=AF_UNIX).connect, name)
    os.unlink(name)
    one, other = socketpair(type=SOCK_DGRAM)
    send_fds(one, [b"x"], [0])
    assert len(recv_fds(other, 1, 1)[1]) == 1


for run in checks:
    try:
        run()
    except Exception:
        print(run.__name__, traceback.format_exc())
print(len(checks), "checks")
