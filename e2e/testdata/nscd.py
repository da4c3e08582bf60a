"""A directory service that knows the caller as "dev" and their group as "staffers". It speaks nscd's protocol.

While the file /run/nscd/hang exists, it gives no answer.
"""
import os
import socket
import struct

USER_BY_ID, GROUP_BY_ID = 1, 3


def texts(*fields):
    return [field.encode() + b"\0" for field in fields]


server = socket.socket(socket.AF_UNIX)
server.bind("/run/nscd/socket")
server.listen()
print("ready", flush=True)
waiting = []
while True:
    client = server.accept()[0]
    if os.path.exists("/run/nscd/hang"):
        waiting.append(client)
        continue
    request = client.recv(999)
    kind, key = struct.unpack("2i", request[:8])[1], request[12:-1]
    if kind == USER_BY_ID and int(key) == os.getuid():
        fields = texts("dev", "$6$hash", "Dev Eloper", os.environ["HOME"], "/bin/sh")
        sizes = [len(field) for field in fields]
        client.sendall(struct.pack("9i", 2, 1, *sizes[:2], os.getuid(), os.getgid(), *sizes[2:]) + b"".join(fields))
    elif kind == GROUP_BY_ID and int(key) == os.getgid():
        fields = texts("staffers", "x", "dev", "colleague")
        sizes = [len(field) for field in fields]
        client.sendall(struct.pack("8i", 2, 1, *sizes[:2], os.getgid(), 2, *sizes[2:]) + b"".join(fields))
    client.close()
