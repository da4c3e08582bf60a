# Listings, working directories, links and attributes, in directories that both the host and the stage have.
/bin/pwd
cat ~/.cache/tool/cached absolute/deep/file
echo /etc/*-release
temporary=$(mktemp /tmp/escrow-test.XXXXXX)
rm "$temporary"

inode=$(stat -c %d:%i dir)
echo new >absolute/new
rm dir/other
mkdir -p made/below
ln -s "$PWD/made" dir/link
ls -A dir dir/link/
test "$(stat -c %d:%i dir)" = "$inode"
test "$(stat -c %d made)" = "$(stat -c %d .)"
(cd dir/link/below && /bin/pwd && readlink /proc/self/cwd && cat ../../file)
exec 3<made/../dir/new
readlink /proc/$$/fd/3
realpath dir/link/../absolute/new

(umask 027 && mkdir masked && touch masked/file && stat -c '%n %a' masked masked/file)
chmod 700 dir
touch -d @1000000000 file
tar cf - dir | tar tvf - | cut -c1-10 | sort
stat -c '%a %Y' file
ln file second
echo more >>second
cat file

python3 - <<'END'
import errno, os

for i in range(3000):
    open(f"dir/n{i}", "w").close()
fd = os.open("dir", os.O_RDONLY)
print(len(os.listdir(fd)), len(os.listdir(fd)), os.path.samestat(os.fstat(fd), os.stat("dir")))
print(all(entry.inode() == entry.stat(follow_symlinks=False).st_ino for entry in os.scandir("dir") if not entry.is_dir()))
for entry in os.scandir("dir"):
    if entry.name[1:].isdigit():
        os.unlink(entry.name, dir_fd=fd)
print(sorted(os.listdir("dir")))

reader, before = os.open("dir/deep/file", os.O_RDONLY), os.stat("dir/deep/file")
os.read(reader, 2)
with open("dir/deep/file", "a") as writer:
    print(os.path.samestat(before, os.fstat(writer.fileno())), file=writer)
os.rename("dir/deep/file", "dir/deep/renamed")
open("dir/deep/file", "w").close()
os.fchmod(reader, 0o604)
print(os.fstat(reader).st_size, os.read(reader, 99), [oct(os.stat("dir/deep/" + name).st_mode) for name in ("file", "renamed")])

print(os.readlink("", dir_fd=os.open("dir/link", os.O_PATH | os.O_NOFOLLOW)))
nameless = os.open("dir", os.O_TMPFILE | os.O_WRONLY, 0o640)
os.link(f"/proc/self/fd/{nameless}", "named", dst_dir_fd=fd, follow_symlinks=True)
os.fchmod(os.open("tool", os.O_RDONLY), 0o711)
print(oct(os.stat("dir/named").st_mode), oct(os.stat("tool").st_mode), os.listxattr("tool"))
for call, path in (os.rmdir, "dir"), (os.mkdir, "file"), (os.unlink, "dir"), (os.stat, "file/"), (os.listdir, "dir/other"):
    try:
        call(path)
    except OSError as error:
        print(errno.errorcode[error.errno])
END

flock dir sh -c 'flock -n dir true || echo locked'
rm -r dir/deep
mkdir dir/deep
ls -A dir/deep
mv dir moved
ls -A . moved
echo the end
