# The events that inotify gives for the host's files as the sandbox changes them.
python3 - <<'END'
import ctypes, os, select, struct

libc = ctypes.CDLL(None)
fd = libc.inotify_init1(os.O_NONBLOCK)
kinds = {2: "modify", 4: "attrib", 8: "close", 0x40: "from", 0x80: "to", 0x100: "create", 0x200: "delete"}
watches = {libc.inotify_add_watch(fd, path.encode(), sum(kinds)): path for path in (".", "dir", "file")}

def after(script):
    os.system(script + "; mkdir done; rmdir done")
    heard = []
    while ("." , "delete", "done") not in heard and select.select([fd], [], [], 20)[0]:
        data = os.read(fd, 4096)
        while data:
            watch, mask, _, length = struct.unpack_from("iIII", data)
            heard.append((watches[watch], kinds.get(mask & 0xFFF), data[16 : 16 + length].rstrip(b"\0").decode()))
            data = data[16 + length :]
    print(script, sorted({event for event in heard if event[1] and event[2] != "done"}))

after("echo more >>file")
after("echo new >dir/new")
after("mv dir/new dir/renamed")
after("rm dir/other")
after("mkdir dir/other")
after("chmod 700 dir/deep")
# An overlay's watch on a single file ends when the copied file leaves the kernel's caches.
libc.inotify_rm_watch(fd, max(watches))
after("mv file dir/file")
after("echo again >>dir/file")
END
echo the end
