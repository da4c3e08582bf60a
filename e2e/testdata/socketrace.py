"""Connects and sends while another thread changes the address or the descriptor, and prints how many of its own servers it has reached.

The host has the TCP and UDP ports 8081 and the abstract name "taken".
"""
import ctypes, itertools, os, select, struct, sys, threading
from socket import *

libc = ctypes.CDLL(None)
sys.setswitchinterval(1e-4)
NUMBER = 100


def against(swap, choices, attempt):
    done = threading.Event()

    def keep_swapping():
        for choice in itertools.takewhile(lambda _: not done.is_set(), itertools.cycle(choices)):
            swap(choice)
    for choice in choices:
        swap(choice)
        attempt()
    swapper = threading.Thread(target=keep_swapping)
    swapper.start()
    for _ in range(100):
        attempt()
    done.set()
    swapper.join()


def inet(port):
    return struct.pack("H", AF_INET) + struct.pack("!H4s8x", port, inet_aton("127.0.0.1"))


def abstract(name):
    return struct.pack("Hx", AF_UNIX) + name


def reach(fd, address, size):
    libc.sendto(fd, b"x", 1, MSG_DONTWAIT | MSG_NOSIGNAL, address, size)
    libc.connect(fd, address, size)
    libc.send(fd, b"x", 1, MSG_DONTWAIT | MSG_NOSIGNAL)


reached = 0
for family, kind, name, own, hosts in (
    (AF_INET, SOCK_STREAM, ("127.0.0.1", 8082), inet(8082), inet(8081)),
    (AF_INET, SOCK_DGRAM, ("127.0.0.1", 8082), inet(8082), inet(8081)),
    (AF_UNIX, SOCK_STREAM, "\0yours", abstract(b"yours"), abstract(b"taken")),
):
    server = socket(family, kind)
    server.bind(name)
    if kind == SOCK_STREAM:
        server.listen(1000)
    address, size = ctypes.create_string_buffer(own), len(own)

    def with_new_socket():
        with socket(family, kind | SOCK_NONBLOCK) as client:
            reach(client.fileno(), address, size)
    against(lambda choice: ctypes.memmove(address, choice, size), [own, hosts], with_new_socket)
    reached += len(select.select([server], [], [], 0)[0])

    # The keeper leaves the calls on a connected stream to the kernel.
    decoy, _ = socketpair()
    with socket(family, kind | SOCK_NONBLOCK) as client:
        against(lambda choice: os.dup2(choice.fileno(), NUMBER), [decoy, client], lambda: reach(NUMBER, hosts, size))
print(reached)
