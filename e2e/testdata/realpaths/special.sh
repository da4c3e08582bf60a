# FIFOs, streams, Unix sockets, terminals, shared memory, and programs that make themselves not dumpable.
mkfifo dir/fifo
echo writer first >dir/fifo &
cat dir/fifo
cat dir/fifo >got &
echo reader first >dir/fifo
wait
cat got
timeout 0.1 cat dir/fifo || echo "$?"
echo piped | cat /dev/stdin <(echo substituted) >/dev/stderr

python3 - <<'END'
import multiprocessing, os, signal, socket

def interrupt(*_):
    raise TimeoutError

signal.signal(signal.SIGALRM, interrupt)
signal.setitimer(signal.ITIMER_REAL, 0.05)
try:
    open("dir/fifo")
except TimeoutError:
    print("interrupted")

server, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
server.bind("dir/socket")
server.listen()
client.connect("absolute/socket")
print(oct(os.stat("dir/socket").st_mode), server.getsockname())

master, slave = os.openpty()
os.write(os.open(os.ttyname(slave), os.O_RDWR), b"typed")
print(os.read(master, 5))
if os.fork() == 0:
    os.setsid()
    os.open(os.ttyname(slave), os.O_RDWR)
    os._exit(os.write(os.open("/dev/tty", os.O_WRONLY), b"own"))
print(os.wait()[1] >> 8, flush=True)
with multiprocessing.Lock():
    print("locked")
END

# A job that ends must not interrupt the shell's own look at a file.
sh -c 'for job in $(seq 200); do : & for look in 1 2 3 4 5; do test -f file && cd . || echo interrupted; done; done; wait'

script -qc 'echo to the terminal >/dev/tty' /dev/null </dev/null
ssh-agent ssh-add -l || echo "$?"
tmux -S "/tmp/escrow-test.$$" new-session -d cat
tmux -S "/tmp/escrow-test.$$" kill-server
rm -f "/tmp/escrow-test.$$"
echo the end
